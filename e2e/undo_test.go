package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestUndo(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "tmux")
	l := lab.New(t)
	l.WriteFile("src/main.c", "one\n")
	l.WriteFile(".gitignore", ".env\n*.log\n")
	l.WriteFile(".mcp.json", "mine\n")
	l.InitGit()
	l.WriteFile(".env", "SECRET=1\n")
	l.Sh(`git switch -qc topic && echo two >src/main.c && git commit -qam unpushed && echo s >src/main.c && git stash -q && echo new >untracked`).OK()
	const picture = `git fsck && git log --oneline && git branch && git stash list && git status -s && cat src/main.c untracked .env .mcp.json && stat -c '%A %h %U %G %s %n' src`
	want := l.Sh(picture).OK()
	same := func(when string) {
		t.Helper()
		if got := l.Sh(picture).OK(); got != want {
			t.Fatalf("%s:\n%s\nwant:\n%s", when, got, want)
		}
	}
	refused := func(words string, args ...string) {
		t.Helper()
		if r := l.Paddock(args...); r.Status == 0 || !strings.Contains(r.Stderr, words) {
			t.Fatalf("%v: want %q: %v", args, words, r)
		}
	}

	refused("there is no checkpoint", "undo", "--yes")
	l.Paddock("checkpoint", "start").OK()
	l.Paddock("run", "--", "sh", "-c", "rm -rf * .[!.]* 2>/dev/null; ! git log").OK()
	refused("add --yes", "undo")
	refused("is not in the workspace", "undo", "--yes", "--", "../elsewhere")
	l.Paddock("up").OK()
	refused("add --yes", "undo") // it is empty, so it is no obstacle
	l.Paddock("exec", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 &").OK()
	refused("paddock down", "undo", "--yes")
	l.Paddock("destroy").OK()
	if l.Exists("src") {
		t.Fatal("an undo that was refused brought files back")
	}

	// An undo to a checkpoint that was taken by hand takes back the user's changes too.
	l.Sh("rm .mcp.json").OK()
	if plan := l.Paddock("undo", "start", "--yes").OK(); !strings.Contains(plan, "restore  src/main.c") || !strings.Contains(plan, "restore  .mcp.json") {
		t.Errorf("the plan:\n%s", plan)
	}
	if r := l.Paddock("undo", "--yes"); r.OK() != "" || !strings.Contains(r.Stderr, "nothing to undo since checkpoint 1") {
		t.Errorf("the same undo again: %v", r)
	}
	l.Paddock("run", "--", "true").OK()
	same("after rm -rf")

	l.Paddock("run", "--", "sh", "-c", "echo bad >src/main.c; mkdir -p ro/x; touch ro/x/f; chmod 0 src/main.c src; chmod -R a-w ro").OK()
	term := l.Terminal()
	term.Type("paddock undo start")
	term.WaitFor("[y/N]")
	term.Type("y")
	term.WaitFor("to take this undo back")
	_, back, _ := strings.Cut(term.WaitForPrompt(), "to take this undo back: ")
	back, _, _ = strings.Cut(back, "\n")
	same("after chmod")
	l.Sh("cd src && " + back + " --yes -- main.c").OK()
	if got := l.Sh("cat src/main.c").OK(); got != "bad" || l.Exists("ro") {
		t.Errorf("taking one file of the undo back gave %q", got)
	}

	l.Paddock("checkpoint", "--remove", "start").OK()
	if list := l.Paddock("checkpoint", "--list", "--json").OK(); strings.Contains(list, "start") || !strings.Contains(list, `"reason": "before undo"`) {
		t.Error(list)
	}
	l.Sh("! grep -r SECRET= ~/.local/state/paddock/checkpoints && test -d ~/.local/state/paddock/checkpoints").OK()
}
