package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestDestroyKeepsConversationsForItsWorkspace(t *testing.T) {
	t.Parallel()
	l := lab.NewOrdinary(t)
	l.WriteFile("main.go", "mine")
	l.WriteFile("~/outside/sessions/mine", "mine")
	l.Paddock("up", "box").OK()
	l.Paddock("exec", "box", "--", "sh", "-ec", `cd
		mkdir -p .claude/projects/p .gemini/tmp/p/chats .gemini/tmp/bin go/pkg/closed $(printf 'd/%.0s' $(seq 200))
		touch .claude/projects/p/talk .gemini/tmp/p/chats/talk .gemini/tmp/bin/rg .claude/settings.json .claude/.credentials.json go/pkg/closed/f
		ln -s "$HOME/outside" .codex; ln -s "$HOME/outside" go/pkg/link; ln -s "$OLDPWD" project
		chmod 0 go/pkg/closed .claude/projects .claude; chmod 555 go/pkg`).OK()
	mentions(t, l.Paddock("destroy", "box").Stderr, "box is destroyed", "conversations and memory in "+l.Path(stateDir+"kept/"))
	if left := l.Sh(`cd "$1"; find sandboxes trash -mindepth 2`, l.Path(stateDir)).OK(); left != "" || !l.Exists("main.go") || !l.Exists("~/outside/sessions/mine") {
		t.Errorf("left: %s\n%s", left, l.Sh("find . ~/outside"))
	}
	home := func(dir string) string {
		return l.Sh(`cd "$1" && paddock run -s box -- sh -c 'cd; find . -name talk -o -name rg -o -name "*.json" -o -name mine | sort'`, dir).OK()
	}
	other := l.Mkdir("~/other")
	if got := home(other); got != "" {
		t.Errorf("another workspace got %s", got)
	}
	l.Paddock("destroy", "box", "--purge").OK()
	mentions(t, l.Sh("cd ~/other; paddock destroy box --purge").Stderr, "another workspace")
	if got := home("."); got != "./.claude/projects/p/talk\n./.gemini/tmp/p/chats/talk" {
		t.Errorf("the next sandbox has:\n%s", got)
	}

	l.WriteFile(stateDir+"sandboxes/default/box/record.json", `{"version": 99}`)
	mentions(t, l.Paddock("destroy", "box").Stderr, "newer paddock")
	l.WriteFile(stateDir+"sandboxes/default/box/record.json", `{"version": 1, "workspace": "`+l.Project+`"}`)
	l.Paddock("destroy", "box").OK()
	// This is what a kill during the removal leaves.
	l.WriteFile(stateDir+"trash/default/box/x/home/f", "")
	mentions(t, l.Paddock("destroy", "box", "--purge").Stderr, "removed what was kept")
	mentions(t, l.Paddock("destroy", "box").Stderr, "there is no sandbox box")
	if got := home("."); got != "" || l.Exists(stateDir+"trash/default") {
		t.Errorf("after the purge there is %s", got)
	}

	l.Paddock("up").OK()
	l.Sh(`for f in "$1"/sandboxes/default/*-*/record.json; do echo broken > "$f"; done`, l.Path(stateDir)).OK()
	if r := l.Paddock("destroy"); r.Status != 0 || strings.Count(l.Paddock("list").OK(), "\n") != 1 {
		t.Error(r)
	}
}

func TestDestroyWaitsForRunAndKeepsTheQuarantine(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	run := l.Command("paddock", "run", "--", "sh", "-c", "echo planted >.envrc; echo started; exec sleep 999").Start()
	run.WaitFor("started")
	if r := l.Paddock("destroy", "--purge"); r.Status != 125 || !strings.Contains(r.Stderr, "in use by paddock run") {
		t.Error(r)
	}
	l.Eventually("the quarantine", func() bool { return inQuarantine(t, l) == ".envrc" })
	run.Signal(syscall.SIGKILL)
	run.Wait()
	mentions(t, l.Paddock("destroy").Stderr, "kept what was in quarantine")
	l.Paddock("run", "--", "true").OK()
	mentions(t, l.Paddock("restore").OK(), ".envrc")
	if r := l.Paddock("destroy", "--purge"); r.Status != 0 || strings.Contains(r.Stderr, "kept") || l.Exists(".envrc") || l.Sh(`grep -r planted "$1"`, l.Path(stateDir)).Status != 1 {
		t.Error(r)
	}
}
