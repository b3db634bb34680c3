package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

func storedKeys(t *testing.T, l *lab.Lab) string {
	t.Helper()
	var names []string
	for _, key := range shownAs[[]settings.Key](t, l, "auth", "status") {
		if key.Stored {
			names = append(names, key.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestStoredKeysWorkAndStayOutside(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	const value = "made-up-9d41c7e02b"
	for name, want := range map[string]string{"api.anthropic.com": "sk-ant-oat01-" + value, "api.example": value} {
		l.Serve(name, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, name, r.Header.Get("Authorization") == "Bearer "+want)
		}))
	}
	l.WriteFile("~/bin/claude", `#!/bin/sh
curl -sS -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" https://api.anthropic.com
curl -sS -H "Authorization: Bearer $TOKEN" https://api.example
env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; grep -rsa -D skip 9d41c7 "$HOME/.local" "$HOME/.claude"* /run /tmp; true`)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	for script, cause := range map[string]string{
		"paddock auth set TOKEN $1":                                 "command line",
		"paddock auth set TOKEN=$1":                                 "neither an agent nor a variable",
		"echo ' ' | paddock auth set TOKEN":                         "empty",
		"(echo $1; echo $1) | paddock auth set TOKEN":               "one line",
		"paddock auth set TOKEN </dev/zero":                         "16 KiB",
		"echo sk-ant-oat01-$1 | paddock auth set ANTHROPIC_API_KEY": "does not work in",
		"paddock auth clear TOKEN":                                  "no key is stored",
		"paddock auth clear":                                        "either",
	} {
		r := l.Sh(script, value)
		if wantOwnFailure(t, l, r, cause); strings.Contains(r.Stderr, value) {
			t.Errorf("the value is repeated: %v", r)
		}
	}
	r := l.Sh(`set -e; printf ' %s\r\n' $1 | paddock auth set TOKEN; echo sk-ant-oat01-$1 | paddock auth set claude
paddock claude --secret TOKEN@api.example; GEMINI_API_KEY=$1 paddock auth status; paddock doctor
stat -c 'mode %a' $(grep -rl -D skip $1 ~)`, value)
	mustHave(t, r.OK(), "api.anthropic.com true", "api.example true", "TOKEN=paddock-stand-in", "in the environment", "CLAUDE_CODE_OAUTH_TOKEN (stored)", "mode 600")
	if strings.Contains(r.Stdout+r.Stderr, value) || strings.Count(r.Stdout, "\nmode ") != 1 {
		t.Errorf("the value was seen, or is in a second file: %v", r)
	}
	if l.Paddock("auth", "clear", "claude").OK(); storedKeys(t, l) != "TOKEN" {
		t.Error("clearing an agent's key left", storedKeys(t, l))
	}
	if r := l.Sh("paddock auth clear --all && ! grep -r -D skip $1 ~", value); r.Status != 0 {
		t.Error(r)
	}
}

func TestTerminalHidesAKeyAndConfirmsAnOpenRule(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tmux")
	l := lab.New(t)
	term := l.Terminal()
	// An interactive shell would mend the terminal itself.
	term.Type(`sh -c 'trap : INT; paddock auth set FIRST; echo status $?; stty -a | grep -o " -*echo " | sed "s/.*/[&]/"'`)
	term.WaitFor("Value for FIRST")
	term.Keys("x", "C-c")
	term.WaitFor("echo ]")
	mustHave(t, term.WaitForPrompt(), "status 130", "[ echo ]")
	term.Type("paddock auth set codex")
	term.WaitFor("Value for OPENAI_API_KEY")
	term.Type("typed-in-secret")
	if screen := term.WaitFor("stored OPENAI_API_KEY"); strings.Contains(screen, "typed-in-secret") || storedKeys(t, l) != "OPENAI_API_KEY" {
		t.Errorf("stored %s:\n%s", storedKeys(t, l), screen)
	}
	mustHave(t, l.ReadFile(stateDir+"auth/keys.json"), `"typed-in-secret"`)
	term.Type("paddock net allow '*.com'")
	term.WaitFor("[y/N]")
	term.Type("y")
	term.WaitFor("added allow *.com")
}
