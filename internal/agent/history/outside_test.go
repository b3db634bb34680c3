package history

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

const testID = "0cb916db-26aa-40f2-86b5-1ba81b225fd2"

// An outsideTest is a user's home, and a sandbox for the workspace /my/shop.
type outsideTest struct {
	*testing.T
	home string
	st   store.Store
	box  store.Sandbox
	// redactors counts how often the secrets were asked for.
	redactors int
}

func newOutsideTest(t *testing.T) *outsideTest {
	o := &outsideTest{T: t, st: store.Store{State: t.TempDir()}}
	var err error
	o.home, err = filepath.EvalSymlinks(t.TempDir())
	o.must(err)
	o.box, err = o.st.Sandbox(store.ID{Namespace: "default", Name: "shop"}, "/my/shop", false)
	o.must(err)
	return o
}

func (o *outsideTest) must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

func (o *outsideTest) put(home, name, content string) string {
	path := filepath.Join(home, name)
	o.must(os.MkdirAll(filepath.Dir(path), 0o700))
	o.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func heldIn(dir string) string { return `{"cwd":"` + dir + `","text":"pass hunter22"}` + "\n" }

func (o *outsideTest) run(name string, args ...string) error {
	profile, _ := agent.Lookup(name)
	return ImportOutside(o.st, o.box, nil, Outside{
		Host: host.Host{RealHome: o.home}, Transcripts: profile.Transcripts, Args: args, Hidden: []string{"private"},
		Redactor: func() (*secrets.Redactor, error) {
			o.redactors++
			r := new(secrets.Redactor)
			r.AddValue("hunter22")
			return r, nil
		},
	})
}

// wantInside fails unless the sandbox's home has exactly these files, and no secret.
func (o *outsideTest) wantInside(want ...string) {
	o.Helper()
	var got []string
	home := os.DirFS(o.box.Home())
	o.must(fs.WalkDir(home, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			got = append(got, path)
			if content, _ := fs.ReadFile(home, path); strings.Contains(string(content), "hunter22") {
				o.Errorf("%s holds the secret", path)
			}
		}
		return err
	}))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		o.Errorf("the sandbox has %q, want %q", got, want)
	}
}

func TestOnlyThisProjectComesFromOutside(t *testing.T) {
	o := newOutsideTest(t)
	const claude = ".claude/projects/-my-shop"
	ours := map[string]string{
		claude + "/" + testID + ".jsonl":              `{"text":"` + strings.Repeat("long ", minHead) + "\"}\n" + heldIn("/my/shop"),
		claude + "/" + testID + "/tool-results/a.txt": "hunter22",
		claude + "-web/b.jsonl":                       heldIn("/my/shop/web"),
		claude + "/memory/MEMORY.md":                  "it is hunter22",
		".codex/sessions/2026/01/02/rollout-a.jsonl":  heldIn("/my/shop"),
	}
	want := []string{".gemini/tmp/shop/chats/session-a.jsonl"}
	for name, content := range ours {
		o.put(o.home, name, content)
		want = append(want, name)
	}
	for name, content := range map[string]string{
		claude + "-web/" + testID + ".jsonl":              heldIn("/my/shop-web"),
		claude + "-web/" + testID + "/tool-results/a.txt": "another's",
		claude + "-web/memory/MEMORY.md":                  "another's",
		claude + "-private/c.jsonl":                       heldIn("/my/shop/private"),
		claude + "/quotes.jsonl":                          `{"text":"\"cwd\":\"/my/shop\""}` + "\n",
		claude + "/wandered.jsonl":                        heldIn("/my/shop") + heldIn("/my/shop/../bank"),
		".claude/plans/plan.md":                           "another's",
		".codex/sessions/2026/01/02/rollout-b.jsonl":      heldIn("/my/bank"),
		".gemini/tmp/shop/.project_root":                  "/their/shop",
		".gemini/tmp/shop/chats/session-b.jsonl":          "{}\n",
		".gemini/tmp/shop-1/.project_root":                "/my/shop",
		".gemini/tmp/shop-1/chats/session-a.jsonl":        `["hunter22"]` + "\n",
	} {
		o.put(o.home, name, content)
	}
	o.must(os.Symlink(o.put(o.home, "elsewhere", heldIn("/my/shop")), filepath.Join(o.home, claude, "link.jsonl")))

	if err := o.run("claude"); err == nil || !strings.Contains(err.Error(), "1 of your") || !strings.Contains(err.Error(), "wandered") {
		t.Errorf("got %v", err)
	}
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		o.must(o.run(name))
	}
	o.wantInside(want...)
	if o.redactors != 3 {
		t.Errorf("the secrets were read %d times; a start with nothing new must not read them", o.redactors)
	}
	o.must(RemoveImported(o.box))
	o.wantInside()
}

func TestConversationThatOpenedASecretFileStaysOutside(t *testing.T) {
	for field, comes := range map[string]bool{
		`"file_path":"/my/shop/private/scan.png"`: false,
		`"path":"private/pins.txt"`:               false,
		`"filePath":"~/.aws/credentials"`:         false,
		`"file_path":"~/bank/.env"`:               false,
		`"file_path":"/my/shop/privateer.go"`:     true,
		`"file_path":"/my/shop/.env"`:             true,
		`"file_path":"~/bank/notes"`:              true,
	} {
		o := newOutsideTest(t)
		for _, name := range []string{".aws/credentials", "bank/.env", "bank/notes"} {
			o.put(o.home, name, "")
		}
		const name = ".claude/projects/-my-shop/a.jsonl"
		o.put(o.home, name, heldIn("/my/shop")+"{"+field+"}\n")
		err := o.run("claude")
		_, missing := os.Stat(filepath.Join(o.box.Home(), name))
		if (err == nil) != comes || (missing == nil) != comes {
			t.Errorf("%s: got %v, and inside %v", field, err, missing)
		}
	}
}

func TestNameLatest(t *testing.T) {
	o := newOutsideTest(t)
	const day = ".codex/sessions/2026/01/02/rollout-"
	earlier := time.Now().Add(-time.Hour)
	o.must(os.Chtimes(o.put(o.home, day+testID+".jsonl", `{"cwd":"/my/shop","source":"exec"}`+"\n"), earlier, earlier))
	o.put(o.home, day+"1"+testID[1:]+".jsonl", `{"cwd":"/my/shop","source":{"subagent":"review"}}`+"\n")
	o.put(o.home, day+"2"+testID[1:]+".jsonl", heldIn("/my/shop/web"))
	o.must(o.run("codex"))
	profile, _ := agent.Lookup("codex")
	check := func(line, want string) {
		t.Helper()
		if got := strings.Join(NameLatest(o.box, profile.Transcripts, "/my/shop", strings.Fields(line)), " "); got != want {
			t.Errorf("%s became %s", line, got)
		}
	}
	check("codex exec resume go --last", "codex exec resume "+testID+" go")
	check("codex resume --last", "codex resume --last")
	o.put(o.box.Home(), day+"3"+testID[1:]+".jsonl", heldIn("/my/shop"))
	check("codex exec resume --last", "codex exec resume --last")
}

func TestMemoryOfTwoProjectsStaysOutside(t *testing.T) {
	o := newOutsideTest(t)
	o.put(o.home, ".claude/projects/-my-shop/memory/MEMORY.md", "whose?")
	o.put(o.home, ".claude/projects/-my-shop/a.jsonl", heldIn("/my-shop"))
	if err := o.run("claude"); err == nil {
		t.Error("the user is not told")
	}
	o.wantInside()
}

func TestOneStartTakesTheNamedConversationFirst(t *testing.T) {
	o := newOutsideTest(t)
	const named = ".claude/projects/-my-shop/" + testID + ".jsonl"
	earlier := time.Now().Add(-time.Hour)
	o.must(os.Chtimes(o.put(o.home, named, heldIn("/my/shop")), earlier, earlier))
	o.must(os.Truncate(o.put(o.home, ".claude/projects/-my-shop/new.jsonl", heldIn("/my/shop")), maxOutsideBytes))
	if err := o.run("claude", "--resume", testID); err == nil || !strings.Contains(err.Error(), "the next brings more") {
		t.Errorf("got %v", err)
	}
	o.wantInside(named)
}

func TestLatest(t *testing.T) {
	for _, c := range []struct{ agent, name, content, want string }{
		{"claude", ".claude/projects/-my-shop/" + testID + ".jsonl", "", testID},
		{"claude", ".claude/projects/-my-shop/$(reboot)\x1b[2J.jsonl", `{"sessionId":"; reboot"}`, ""},
		{"codex", ".codex/sessions/2026/01/02/rollout-2026-01-02T10-00-00-" + testID + ".jsonl", "", testID},
		{"gemini", ".gemini/tmp/shop/chats/session-2026-0cb916db.jsonl", `{"sessionId":"` + testID + `"}`, testID},
	} {
		o := newOutsideTest(t)
		o.put(o.box.Home(), c.name, c.content)
		profile, _ := agent.Lookup(c.agent)
		if id, _ := Latest(o.box, profile.Transcripts); id != c.want {
			t.Errorf("the ID of %q is %q", c.name, id)
		}
	}
}

func FuzzTranscript(f *testing.F) {
	f.Add(heldIn("/my/shop") + testID)
	f.Fuzz(func(t *testing.T, text string) {
		if id := findID(text); strings.Trim(id, "0123456789abcdefABCDEF-") != "" {
			t.Errorf("the ID is %q", id)
		}
		for dir := range directoriesIn([]byte(text)) {
			if !strings.HasPrefix(dir, "/") {
				t.Errorf("the directory is %q", dir)
			}
		}
	})
}
