package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// scriptedClaude runs its last argument as a script, with $talks where Claude Code would file this directory's conversations.
func scriptedClaude(l *lab.Lab) {
	l.WriteFile("~/bin/claude", `#!/bin/sh
talks=~/.claude/projects/$(pwd | sed 's/[^A-Za-z0-9]/-/g'); mkdir -p "$talks"
for script; do :; done; eval "$script"
`)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.Setenv("ANTHROPIC_API_KEY", agentKey)
}

func TestConversationsBelongToTheProject(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git")
	l := lab.New(t)
	scriptedClaude(l)
	l.WriteFile("main.go", "")
	l.InitGit()
	l.Sh("git worktree add -q ~/tree && mkdir ~/other").OK()
	in := func(dir, name, script, want string) {
		t.Helper()
		r := l.Sh(`cd "$1" && paddock claude -s "$2" -- -p "$3"`, l.Path(dir), name, `cd "$talks"; notes=$(echo ../*project)/memory; `+script)
		if got := strings.Join(strings.Fields(r.OK()), " "); got != want || strings.Contains(r.Stderr, "warning") {
			t.Errorf("%s in %s: got %q, want %q\n%s", script, name, got, want, r.Stderr)
		}
	}
	in(".", "a", `echo "\"cwd\":\"$OLDPWD\"" > one.jsonl; echo a | tee both.jsonl > wiped.jsonl; echo private > gone.jsonl; mkdir memory; echo old > memory/MEMORY.md
		echo LOGIN | tee ~/.claude/.credentials.json ~/.claude/settings.json ~/.claude/x.md hook.sh > /dev/null
		ln -s ../../.credentials.json link.jsonl; ln ~/.claude/settings.json hard.jsonl; ln -s . ~/.claude/plans; mkfifo fifo.jsonl`, "")
	in("~/other", "stranger", "ls", "")
	in("~/tree", "b", `ls; cat one.jsonl $notes/*; grep -rl LOGIN ~; echo more >> one.jsonl; echo b >> both.jsonl; echo x > wiped.jsonl; echo new > $notes/MEMORY.md`,
		`both.jsonl gone.jsonl one.jsonl wiped.jsonl "cwd":"`+l.Path("~/tree")+`" old`)
	l.Paddock("run", "-s", "a", "--", "sh", "-c", "cd ~/.claude/projects/*; echo again >> both.jsonl; rm hard.jsonl").OK()
	in(".", "a", "cat one.jsonl both.jsonl wiped.jsonl $notes/*; echo of-a > $notes/MEMORY.md", `"cwd":"`+l.Project+`" more a again a new`)
	l.Sh(`cd ~/tree; paddock run -s b -- sh -c 'cd ~/.claude/projects/*project; echo of-b > memory/MEMORY.md'`).OK()
	in("~/tree", "b", "cat both.jsonl $notes/MEMORY.md $notes/MEMORY.from-a.md; touch own.jsonl; rm wiped.jsonl", "a b of-b of-a")

	l.Paddock("destroy", "a").OK()
	in(".", "c", "ls *.jsonl", "both.jsonl gone.jsonl one.jsonl own.jsonl wiped.jsonl")
	l.Paddock("destroy", "c").OK()
	l.Paddock("destroy", "a", "--purge").OK()
	if r := l.Sh(`grep -rlx -D skip -e private -e of-a "$1"`, l.Path(stateDir)); r.Status != 1 {
		t.Errorf("the purge left %v", r)
	}
	in(".", "a", "ls *.jsonl", "both.jsonl one.jsonl own.jsonl")

	ticket := l.Paddock("work", "T-1", "--", "-p", `touch new; cd "$talks"; ls; cat memory/MEMORY.md`)
	mentions(t, ticket.OK(), "own.jsonl", "of-b")
	mentions(t, ticket.Stderr, "1 file changed; see paddock diff 1 -s ")
}

func TestAgentResumesInAnotherWorktree(t *testing.T) {
	resume := map[string][]string{
		"claude": {"--continue", "-p", "go on"},
		"codex":  {"exec", "-m", "mock", "resume", "--last", "go on"},
		"gemini": {"-m", "gemini-2.5-flash", "--resume", "latest", "-p", "go on"},
	}
	eachAgent(t, func(t *testing.T, a agentCLI) {
		lab.Slow(t)
		if resume[a.name] == nil {
			return
		}
		l := lab.New(t)
		api := a.setUp(l, "echo the first result")
		a.run(l).OK()
		l.Paddock("run", "--", "sh", "-c", `cd ~/.claude/projects/* || exit 0; mkdir -p memory; echo likes paper cranes > memory/MEMORY.md`).OK()
		l.Paddock("destroy").OK()
		l.Sh("git worktree add -q ~/tree").OK()
		before := len(api.Requests())
		cmd := l.Command("paddock", append([]string{a.name, "--"}, resume[a.name]...)...)
		cmd.Dir = l.Path("~/tree")
		cmd.Run().OK()
		var sent string
		for _, r := range api.Requests()[before:] {
			sent += r.Body
		}
		agentShows(t, "the second conversation", sent, "do the task", "the first result", "go on")
		if a.name == "claude" {
			agentShows(t, "the second conversation", sent, "paper cranes")
		}
	})
}
