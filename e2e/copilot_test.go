package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/modelapi"
)

// Copilot CLI refuses a token with no known prefix.
const copilotKey = "gho_" + agentKey

// serveCopilot imitates Copilot's API around the stand-in model. Any other path says whether it got the token.
func serveCopilot(l *lab.Lab, api *modelapi.Server) {
	answers := map[string]string{
		"/user":                  `{"login":"tester","id":1}`,
		"/copilot_internal/user": `{"login":"tester","copilot_plan":"individual","chat_enabled":true,"endpoints":{"api":"https://api.individual.githubcopilot.com"}}`,
		"/models": `{"data":[{"id":"claude-sonnet-4.5","name":"Sonnet","vendor":"Anthropic","model_picker_enabled":true,"policy":{"state":"enabled"},
			"supported_endpoints":["/v1/messages"],"capabilities":{"type":"chat","family":"claude-sonnet-4.5","supports":{"streaming":true,"tool_calls":true},
			"limits":{"max_prompt_tokens":128000,"max_output_tokens":16000,"max_context_window_tokens":144000}}}]}`,
	}
	l.Host("api.github.com", "api.githubcopilot.com", "api.individual.githubcopilot.com").HTTPS(443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasSuffix(r.Header.Get("Authorization"), " "+copilotKey):
			http.Error(w, "no token at "+r.URL.Path, http.StatusUnauthorized)
		case r.URL.Path == "/v1/messages":
			api.ServeHTTP(w, r)
		case answers[r.URL.Path] == "":
			http.Error(w, "the token reached "+r.URL.Path, http.StatusNotFound)
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, answers[r.URL.Path])
		}
	}))
}

func TestCopilotGetsTheGhLoginOnlyWithConsent(t *testing.T) {
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	serveCopilot(l, nil)
	l.Serve("github.com", lab.Text("the token reached the sandbox"))
	l.WriteFile("~/.config/gh/hosts.yml", "github.com:\n  user: tester\n")
	l.WriteFile("~/bin/gh", "#!/bin/sh\ntouch ~/asked; echo "+copilotKey+"\n")
	l.WriteFile("~/bin/copilot", `#!/bin/sh
env
for url in github.com/user github.com/user/repos githubcopilot.com/models githubcopilot.com/mcp; do
	curl -sS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.$url || true
done
curl -sS -d x https://github.com/login/oauth/access_token
`)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))

	before := l.Paddock("copilot")
	mentions(t, before.OK()+before.Stderr, "paddock auth import copilot", "no token at /user\n")
	if l.Exists("~/asked") {
		t.Error("gh was asked for its token with no consent")
	}
	l.Paddock("auth", "import", "copilot").OK()
	after := l.Paddock("copilot")
	mentions(t, after.OK()+after.Stderr, "paid for by your gh login", `"login":"tester"`, "Sonnet", "no token at /user/repos", "log in outside")
	if strings.Contains(after.Stdout, agentKey) || strings.Contains(after.Stdout, "the token reached") {
		t.Errorf("the token went too far: %v", after)
	}
}

func TestCopilotCompletesATaskAndResumes(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	lab.Need(t, "copilot")
	l := lab.New(t)
	api := &modelapi.Server{Command: "env; echo done > result.txt"}
	serveCopilot(l, api)
	l.Setenv("COPILOT_GITHUB_TOKEN", copilotKey)
	l.Setenv("COPILOT_MODEL", "claude-sonnet-4.5")
	l.WriteFile("~/.copilot/copilot-instructions.md", "Always answer in haiku.")

	run := l.Paddock("copilot", "--no-network", "-p", "do the task")
	agentShows(t, "the output", run.OK(), modelapi.Closing)
	agentShows(t, "the task's file", l.ReadFile("result.txt"), "done")

	// The conversation becomes one of the user's own, and the sandbox forgets it.
	l.Sh(`cp -r "$1"/sandboxes/*/*/home/.copilot/session-state ~/.copilot`, l.Path(stateDir)).OK()
	l.Paddock("run", "--", "rm", "-r", l.Path("~/.copilot")).OK()
	l.Sh(resumeCommand(t, run) + " -p 'go on'").OK()
	requests := api.Requests()
	sent := requests[len(requests)-1].Body
	agentShows(t, "the last request", sent, "running in a paddock sandbox", "in haiku", "do the task", "go on")
	if strings.Contains(sent, agentKey) {
		t.Error("the token got inside")
	}
}
