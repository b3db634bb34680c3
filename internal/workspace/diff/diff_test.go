package diff

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

func TestGitAppliesEveryPatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	odd := []string{"", "}", "-- a/x", "++ b/x", "@@ -1 +1 @@", `\ No newline at end of file`, "cr\r", "\xff%s"}
	var patch bytes.Buffer
	p, dir, want := printer{Writer: bufio.NewWriter(&patch)}, t.TempDir(), map[string]string{}
	for i := range 300 {
		var sides [2]string
		for n := range random.IntN(40) {
			line := fmt.Sprintln(n)
			if random.IntN(3) == 0 {
				line = odd[random.IntN(len(odd))] + "\n"
			}
			for side := range sides {
				if random.IntN(10) > 0 {
					sides[side] += line
				}
			}
		}
		sides[i%2] = strings.TrimSuffix(sides[i%2], strings.Repeat("\n", random.IntN(2)))
		name := fmt.Sprint(i, []string{"", " b x", "\t\"\\", "é"}[i%4])
		if err := os.WriteFile(filepath.Join(dir, name), []byte(sides[0]), 0o644); err != nil {
			t.Fatal(err)
		}
		if want[name] = sides[1]; sides[0] != sides[1] {
			p.file(name, modeFile, modeFile, []byte(sides[0]), []byte(sides[1]))
		}
	}
	p.Flush()
	git := exec.Command("git", "apply")
	git.Dir, git.Stdin, git.Env = dir, &patch, []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name, content := range want {
		if got, _ := os.ReadFile(filepath.Join(dir, name)); string(got) != content {
			t.Errorf("%q holds %q, want %q", name, got, content)
		}
	}
}

func FuzzTerminalGetsOnlyPrintableText(f *testing.F) {
	f.Add("a\x1b[8m\nb", "one\n", "one\r\u202e\x9b\u200b\n")
	f.Fuzz(func(t *testing.T, name, before, after string) {
		var out strings.Builder
		p := printer{bufio.NewWriter(&out), Style{Terminal: true}}
		p.file(name, modeFile, modeFile, []byte(before), []byte(after))
		p.Flush()
		if strings.ContainsFunc(out.String(), func(c rune) bool { return !unicode.IsPrint(c) && c != '\n' && c != '\t' }) {
			t.Errorf("printed %q", out.String())
		}
		if got, err := strconv.Unquote(quote(" " + name)); err != nil || got != " "+name {
			t.Errorf("%q is quoted as %s", name, quote(name))
		}
	})
}

func TestReasons(t *testing.T) {
	j := newClassifier()
	for _, r := range j {
		if _, err := path.Match(strings.Join(r.parts, "/"), ""); err != nil || r.patterns != strings.ToLower(r.patterns) {
			t.Errorf("%v can match nothing", r.parts)
		}
		if name := strings.ReplaceAll(strings.Join(r.parts, "/"), "*", ""); rules.Reason(name) != "" {
			t.Errorf("%s is on the protected list too", name)
		}
	}
	for _, c := range []struct{ name, before, after, want string }{
		{"a/.GitHub/workflows/x/y", "", "", "runs in CI"},
		{".github/README.md", "", "", ""},
		{"workflows/ci.yml", "", "", ""},
		{"node_modules/a/.VSCode./tasks.json", "", "", "runs when a shell or an editor opens the project"},
		{".env.local", "", "", "sets variables for programs on your machine"},
		{".env.example", "", "", ""},
		{".claude/skills/x/run.py", "", "", "instructs an agent"},
		{"package.json", `{"scripts":{"a":"1","b":"2"}}`, `{"scripts": {"b":"2","a":"1"},"version":"2"}`, ""},
		{"package.json", `{"scripts":{}}`, `{"scripts":{},"scr\u0069pts":{"a":"1"}}`, "its scripts changed"},
		{"package.json", `{}`, "\ufeff{}", "its scripts changed"},
		{"package.json", `{}`, `{"lint-staged":{"*":"x"}}`, "runs as a git hook"},
	} {
		if got := j.reasonForPath(c.name, func(fields []string) bool { return fieldsDiffer([]byte(c.before), []byte(c.after), fields) }); got != c.want {
			t.Errorf("%v: got %q", c, got)
		}
	}
}

func TestLinkEscapes(t *testing.T) {
	links := map[string]string{"d/top": "..", "loop": "loop", "etc": "/etc"}
	for to, want := range map[string]bool{
		"../x": false, "top/d/x": false, "/w/x": false, "/w": false,
		"../../x": true, "top/..": true, "/work": true, "/w/../x": true, "../loop": true, "../etc/passwd": true, "../.git/hooks": true,
	} {
		if got := linkEscapes("/w", "d/link", to, func(name string) (string, bool) { return links[name], links[name] != "" }); got != want {
			t.Errorf("d/link -> %s: got %v", to, got)
		}
	}
}

// BenchmarkHostile compares the largest texts, with every line moved.
func BenchmarkHostile(b *testing.B) {
	var before, after []byte
	for i := range maxLines / 2 {
		before, after = fmt.Appendf(before, "%x\n\n", i), fmt.Appendf(after, "%x\n\n", i*7919%(maxLines/2))
	}
	for b.Loop() {
		hunks(before, after)
	}
}
