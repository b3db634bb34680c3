package e2e

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const manyChanges = `
echo more >> main.go; printf 'no newline' > tail.txt; rm old.txt; : > empty; printf 'a\0b' > blob; chmod 600 private
printf 'crlf\r\n\033[2Khidden \342\200\256bidi\n' > "$(printf 'odd "\033[1m\342\200\256\nname')"; echo x > 'a b'
chmod +x tool; rm became; ln -s main.go became; rm dir; mkdir dir; echo x > dir/f; yes | head -c 5000000 > huge; seq 200001 > long
mkdir -p .github/workflows sub; echo x > .github/workflows/ci.yml; echo x > sub/AGENTS.md; echo x > Makefile; echo secret >> .gitignore; echo x > secret
ln -s /etc/passwd out; ln -s .. sub/top; ln -s sub/top/.. round
echo '{"version":"2","scripts":{"a":"b"}}' > package.json; echo '{"scripts":{"postinstall":"x"}}' > sub/package.json
git branch side; git update-ref --create-reflog refs/stash HEAD`

func TestDiff(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "tmux")
	l := lab.New(t)
	for _, name := range []string{"main.go", "old.txt", "tail.txt", "tool", "became", "dir", "private", ".gitignore"} {
		l.WriteFile(name, "one\ntwo\n")
	}
	l.WriteFile("package.json", `{"scripts": {"a": "b"}}`)
	l.InitGit()
	l.Sh("cp -a . ~/copy").OK()
	if r := l.Paddock("run", "--", "true"); r.Stderr != "" {
		t.Errorf("a run that changed nothing: %v", r)
	}
	mentions(t, l.Paddock("diff").Stderr, "there is no checkpoint")
	mentions(t, l.Paddock("run", "--checkpoint", "--", "sh", "-ec", manyChanges).Stderr,
		"files changed, 6 to look at closely, 2 git refs moved; see paddock diff 1, or take it back with paddock undo 1")
	shOnHost(l, "paddock restore out; paddock restore round").OK()

	var report struct {
		Files []struct {
			Path, Reason string
			Added        int
		}
	}
	raw := l.Paddock("diff", "1", "--json").OK()
	if err := json.Unmarshal([]byte(raw), &report); err != nil {
		t.Fatal(err)
	}
	reasons := map[string]string{}
	for _, f := range report.Files[:min(8, len(report.Files))] {
		reasons[f.Path] = f.Reason
	}
	if !maps.Equal(reasons, map[string]string{
		".github/workflows/ci.yml": "runs in CI", ".gitignore": "can hide files from a review", "Makefile": "runs with a build",
		"out": "a link that leaves the tree, to /etc/passwd", "round": "a link that leaves the tree, to sub/top/..",
		"sub/AGENTS.md": "instructs an agent", "sub/package.json": "its scripts changed", "tool": "a new executable",
	}) {
		t.Errorf("listed first: %v", reasons)
	}
	stat := l.Paddock("diff", "1", "--stat").OK()
	mentions(t, stat, "# Look closely", "refs/heads/side: new", "refs/stash: new", "added, binary, 0 to 3 bytes", "over 4 MiB", "over 200000 lines", "to 0600", "modified, +1 -2", "\nsecret ")
	if got := l.Sh("cd sub; paddock diff 1 --stat -- top ../main.go").OK(); !strings.HasSuffix(got, "2 files changed, +2 -0") {
		t.Errorf("for two paths: %s", got)
	}
	mentions(t, l.Paddock("diff", "--", "..").Stderr, "not in the workspace")
	if got := l.Sh(`paddock diff 1 > ~/patch && git -C ~/copy apply ~/patch && test -x ~/copy/tool && diff -rq --no-dereference -x .git . ~/copy`).Stdout; got != "Only in .: blob\nOnly in .: huge\nOnly in .: long\n" {
		t.Errorf("after git apply: %q\n%s", got, l.Sh("git -C ~/copy apply --check ~/patch; cat ~/patch"))
	}

	l.WriteFile("bin/pager", "#!/bin/sh\ntouch ~/planted\n")
	l.WriteFile("~/bin/pager", "#!/bin/sh\ncat > ~/paged\n")
	term := l.Terminal()
	term.Type(`export PATH=$PWD/bin:~/bin:$PATH PAGER=pager; paddock diff 1; mv ~/paged ~/coloured; NO_COLOR=1 paddock diff 1; echo "done $?"`)
	term.WaitFor("done 0")
	paged := l.ReadFile("~/paged")
	mentions(t, paged, `+crlf\r`, `+\x1b[2Khidden \u202ebidi`)
	mentions(t, l.ReadFile("~/coloured"), "\x1b[32m+more\x1b[m")
	if l.Exists("~/planted") || strings.ContainsAny(paged+stat+raw, "\x1b\r\u202e") {
		t.Errorf("the project's pager ran, or something was not escaped:\n%q", paged+stat+raw)
	}
}

func TestDiffInLess(t *testing.T) {
	t.Parallel()
	lab.Need(t, "less", "tmux")
	l := lab.New(t)
	l.Paddock("run", "--checkpoint", "--", "sh", "-c", `printf '%300s\n' far-right > a; seq 50000 >> a`).OK()
	term := l.Terminal()
	term.Type(`LESS=S paddock diff; echo "done $?"`)
	term.WaitFor("far-right")
	term.Keys("q")
	term.WaitFor("done 0")
}

func TestAgentGetsACheckpointAndASummary(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tmux")
	l := lab.New(t)
	scriptedClaude(l)
	claude := func(script string, flags ...string) lab.Result {
		return l.Paddock(append(append([]string{"claude"}, flags...), "--", "-p", script)...)
	}
	if r := claude("true", "--no-checkpoint"); r.Status != 0 || strings.Contains(r.Stderr, "changed") {
		t.Errorf("with --no-checkpoint: %v", r)
	}
	mentions(t, claude("touch a Makefile; exit 3").Stderr, "2 files changed, 1 to look at closely; see paddock diff 1,")
	mentions(t, claude("touch b", "--level", "none").Stderr, "1 file changed; see paddock diff 2,")
	l.Paddock("up", "box").OK()
	mentions(t, l.Sh("cd; paddock claude -s box -- -p 'rm a'").Stderr, "1 file changed; see paddock diff 3 -s box,")
	mentions(t, l.Sh("cd; paddock diff 3 -s box").OK(), "deleted file mode")
	mentions(t, claude("true", "-s", "box").Stderr, "no files changed")
	l.Paddock("down", "box").OK()
	if l.Sh("cd; paddock undo 3 -s box --yes").OK(); !l.Exists("a") {
		t.Error("the summary's undo did not bring the file back")
	}

	l.Setenv("ANTHROPIC_API_KEY", agentKey) // Without one, a start on a terminal offers a login.
	term := l.Terminal()
	term.Type(`paddock claude -- -p 'touch c; echo at"" work; read line'`)
	term.WaitFor("at work")
	detach(term)
	if screen := term.Screen(); strings.Contains(screen, "changed") {
		t.Errorf("a detach sums up:\n%s", screen)
	}
	term.Clear()
	term.Type("paddock attach")
	l.Eventually("the attach", func() bool { return lifeOf(t, l).Sessions[0].Attached })
	term.Keys("Enter")
	term.WaitFor("1 file changed; see paddock diff")
}
