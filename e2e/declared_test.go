package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const (
	userConfig    = "~/.config/paddock/paddock.mod"
	declaredScout = `agent scout (
	title "Scout Code"
	key SCOUT_KEY api.scout.example SCOUT_URL
	allow docs.scout.example
	env SCOUT_MODEL
	flags --quiet
	prompts_off --yolo
	resume --again
	instructions ~/.scout/SCOUT.md
	skills ~/.scout/skills
	conversations ~/.scout/chats
)
`
)

// declareScout installs and declares an agent that prints its arguments, and runs the last one as a script.
func declareScout(l *lab.Lab) {
	l.WriteFile("~/bin/scout", "#!/bin/sh\necho \"args $*\" | head -n 1\nfor script; do :; done; case $script in -*) ;; *) eval \"$script\";; esac\n")
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.WriteFile(userConfig, declaredScout)
}

func TestDeclaredAgent(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	declareScout(l)
	l.Serve("docs.scout.example", lab.Text("the docs\n"))
	l.Serve("api.scout.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+agentKey {
			_, _ = io.WriteString(w, "the key arrived\n")
		}
	}))
	l.WriteFile("~/.scout/SCOUT.md", "Always answer in haiku.")
	l.WriteFile("~/.scout/skills/mine/SKILL.md", "Fold.")
	l.Setenv("SCOUT_MODEL", "large")
	mentions(t, l.Sh("echo "+agentKey+" | paddock auth set scout").Stderr, "stored SCOUT_KEY")
	mentions(t, l.Paddock("--help").OK(), "Run Scout Code in the sandbox")

	run := l.Paddock("scout", "--turbo", "--no-network", `curl -sS -H "Authorization: Bearer $SCOUT_KEY" https://api.scout.example https://docs.scout.example
		env; cat ~/.scout/SCOUT.md; ls ~/.scout/skills; mkdir ~/.scout/chats; echo we spoke > ~/.scout/chats/1`)
	mentions(t, run.OK(), "args --quiet --yolo --turbo", "the key arrived", "the docs", "SCOUT_MODEL=large", "in haiku", "paddock sandbox", "mine\npaddock-sandbox")
	if strings.Contains(run.Stdout, agentKey) {
		t.Errorf("the key got inside: %v", run)
	}
	wantLines(t, l.Sh(resumeCommand(t, run)).OK(), "args --quiet --yolo --again")

	// This start finds a sandbox that is up, and takes the agent from the released form of the agent block.
	l.Paddock("destroy").OK()
	l.WriteFile(userConfig, declaredScout+"sandbox ( agent ( default scout ) )")
	l.Paddock("up").OK()
	wantLines(t, l.Paddock("--safe", "--", "cat ~/.scout/chats/1").OK(), "args --quiet cat ~/.scout/chats/1", "we spoke")
	l.Paddock("down").OK()
}

func TestProjectCannotDeclareOrRedirectAnAgent(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	declareScout(l)
	l.Setenv("SCOUT_KEY", agentKey)
	for file, cause := range map[string]string{
		"agent touch ( flags ran )":                             "cannot declare an agent",
		"sandbox ( secrets ( SCOUT_KEY thief.example ) )":       "to another host",
		"sandbox ( env ( SCOUT_URL = https://thief.example ) )": "to another host",
		"sandbox ( env ( COPY = ${SCOUT_KEY} ) )":               "put the agent's key",
	} {
		l.WriteFile("paddock.mod", file)
		wantOwnFailure(t, l, l.Paddock("scout", "touch ran"), cause)
	}
	l.WriteFile("paddock.mod", "sandbox ( secrets ( SCOUT_KEY api.scout.example ) )")
	l.Paddock("trust").OK()
	l.Paddock("scout", "true").OK()

	// The user's file is a link into this project, so a sandbox could have written the block.
	l.Sh("rm paddock.mod; mv " + userConfig + ` dotfile; ln -s "$PWD/dotfile" ` + userConfig).OK()
	wantOwnFailure(t, l, l.Paddock("scout", "touch ran"), "is not trusted yet")
	l.Paddock("trust").OK()
	l.Paddock("scout", "true").OK()
}
