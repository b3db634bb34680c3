package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

const conversationID = "0cb916db-26aa-40f2-86b5-1ba81b225fd2"

// resumeCommand returns the command that paddock printed after an agent's exit.
func resumeCommand(t *testing.T, r lab.Result) string {
	t.Helper()
	_, after, found := strings.Cut(r.Stderr, "paddock: to resume in the sandbox: ")
	if !found {
		t.Fatalf("no command to resume with: %v", r)
	}
	command, _, _ := strings.Cut(after, "\n")
	return command
}

func TestConversationsComeFromOutsideWithoutSecrets(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	scriptedClaude(l)
	l.WriteFile("web/.env", "PORT=3000\nDB_PASSWORD=hunter22\n")
	l.WriteFile("private/plan.txt", "buy the rival company in May\n")
	// A large masked directory does not use up the limit of the next.
	for name := range strings.FieldsSeq("a b c d e f g h i j k l m n o p q") {
		l.WriteFile("data/"+name, strings.Repeat("x", 500<<10))
	}
	l.WriteFile("private/a.txt", "")
	l.WriteFile("~/.claude/settings.json", `{"env": {"DEPLOY_TOKEN": "from-settings"}}`)
	l.WriteFile("~/.aws/credentials", "[default]\naws_secret_access_key = from-the-home\n")
	l.Setenv("SHOP_TOKEN", "open-sesame")
	l.Sh(`echo stored-4711 | paddock auth set OTHER_KEY`).OK()
	l.Sh(`claude "$1"`, `echo '{"cwd":"'$PWD'","said":"hello hunter22 from-settings from-the-home open-sesame stored-4711 '$ANTHROPIC_API_KEY' buy the rival company in May"}' > $talks/a.jsonl
		mkdir $talks-2; echo '{"cwd":"'$PWD-2'","said":"of another project"}' > $talks-2/b.jsonl
		mkdir $talks/memory; echo likes cranes > $talks/memory/MEMORY.md`).OK()
	const listOutside = `find ~/.claude -type f -exec cksum {} +`
	before := l.Sh(listOutside).OK()

	const show = `cat $talks*/*.jsonl $talks/memory/*; echo more >> $talks/a.jsonl; rm -rf $talks/memory`
	got := l.Paddock("claude", "--mask", "data", "--mask", "private", "-p", show).OK()
	want := `{"cwd":"` + l.Project + `","said":"hello` + strings.Repeat(" [secret removed by paddock]", 7) + "\"}\nlikes cranes"
	if got != want {
		t.Errorf("the sandbox has\n%s\nwant\n%s", got, want)
	}
	if after := l.Sh(listOutside).OK(); after != before {
		t.Errorf("the user's own files have changed to\n%s", after)
	}

	l.Paddock("destroy", "--purge").OK()
	l.WriteFile("paddock.mod", "sandbox ( agent ( no_outside_history ) )")
	if got := l.Paddock("claude", "-p", "ls $talks").OK(); got != "" {
		t.Errorf("with no_outside_history, the sandbox has %s", got)
	}
}

func TestPrintedCommandResumesInTheSandbox(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("~/bin/claude", `#!/bin/sh
talks=~/.claude/projects/$(pwd | sed 's/[^A-Za-z0-9]/-/g'); mkdir -p "$talks"
while [ $# -gt 2 ]; do shift; done
case $1 in --new) echo first > "$talks/$2.jsonl";; --resume) cat "$talks/$2.jsonl"; echo "$NOTE"; ls;; esac
`)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.Setenv("ANTHROPIC_API_KEY", agentKey)
	l.WriteFile("my notes", "")
	l.WriteFile("shown", "")
	// The second flag makes the command run in an instance of its own.
	for _, flag := range []string{"--safe", "--git=open"} {
		first := l.Paddock("claude", "--new", conversationID, "-s", "job", "--mask", "my notes", "--env", "NOTE=it's $HOME", flag)
		resumed := l.Sh(resumeCommand(t, first))
		wantLines(t, resumed.OK(), "first", "it's $HOME", "shown")
		if strings.Contains(resumed.Stderr, "to resume") {
			t.Errorf("a run that wrote no conversation printed %s", resumed.Stderr)
		}
	}
	if r := l.Paddock("claude", "--new", "x; touch planted"); strings.Contains(r.OK()+r.Stderr, "planted") {
		t.Errorf("the sandbox chose the command: %v", r)
	}
	if r := l.Paddock("claude", "--new", conversationID, "--maks", "shown"); r.Status == 0 || !strings.Contains(r.Stderr, "did you mean --mask?") {
		t.Errorf("a mistyped flag: %v", r)
	}
}

func TestAgentResumesFromOutside(t *testing.T) {
	// Each list is the agent's arguments before and after those that resume a conversation.
	goOn := map[string][2]string{
		"claude": {"", "-p 'go on'"},
		"codex":  {"exec -m mock", "'go on'"},
		"gemini": {"", "-m gemini-2.5-flash -p 'go on'"},
		"pi":     {"", "-p 'go on'"},
	}
	latest := map[string]string{"claude": "--continue", "codex": "resume --last", "gemini": "--resume latest", "pi": "--continue"}
	eachAgent(t, func(t *testing.T, a agentCLI) {
		lab.Slow(t)
		if latest[a.name] == "" {
			return
		}
		l := lab.New(t)
		api := a.setUp(l, "true")
		l.WriteFile(".env", "DB_PASSWORD=hunter22\n")
		// This is the user's own agent. The settings let it reach the lab's server with no dialog.
		outside := l.Command(a.name, a.headless...)
		outside.Args[len(outside.Args)-1] = "remember hunter22 and cranes"
		if a.name == "codex" {
			outside.Args = append(outside.Args, "-cfeatures.plugins=false", "-cfeatures.daemon_auto_start=false")
		}
		l.WriteFile("~/.gemini/settings.json", `{"security":{"auth":{"selectedType":"gemini-api-key"}},"privacy":{"usageStatisticsEnabled":false}}`)
		outside.Env = append(outside.Env, "NODE_EXTRA_CA_CERTS="+lab.Bundle, "CODEX_API_KEY="+agentKey, "GEMINI_CLI_TRUST_WORKSPACE=true",
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
		outside.Run().OK()

		before, after := goOn[a.name][0], goOn[a.name][1]
		command := "paddock " + a.name + " " + before + " " + latest[a.name] + " " + after
		for range 2 {
			seen := len(api.Requests())
			run := l.Sh(command)
			run.OK()
			var sent string
			for _, r := range api.Requests()[seen:] {
				sent += r.Body
			}
			agentShows(t, "the resumed conversation", sent, "remember [secret removed by paddock] and cranes", "go on")
			if strings.Contains(sent, "hunter22") {
				t.Error("the secret got inside")
			}
			command = strings.Replace(resumeCommand(t, run), " -- ", " -- "+before+" ", 1) + " " + after
		}
		// Codex has made its index by now, which lacks a later conversation.
		if a.name == "codex" {
			later := l.Command(a.name, outside.Args[1:]...)
			later.Env = outside.Env
			_, id, _ := strings.Cut(later.Run().Stderr, "session id: ")
			id, _, _ = strings.Cut(id, "\n")
			resumed := l.Paddock("codex", "exec", "-m", "mock", "resume", "--last", "go on")
			agentShows(t, "the output", resumed.OK()+resumeCommand(t, resumed), modelapi.Closing, id)
		}
	}, piCLI())
}
