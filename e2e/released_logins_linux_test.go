package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// logInInside leaves what the first release left: logins and keys in a private home, and in another a copy of the
// user's own. Only a release that lets them stay there can follow this recipe.
func logInInside() string {
	script := "mkdir project; cd project\n"
	for _, agent := range []string{"claude", "codex", "opencode", "gemini"} {
		name, content := loginFile(agent, 0, time.Unix(1, 0))
		script += fmt.Sprintf("echo '%s' | paddock run -s inside -- sh -c 'mkdir -p $(dirname $0); cat >$0' ~/%s\n", content, name)
	}
	_, content := loginFile("codex", 0, time.Unix(1, 0))
	return script + `echo '{"theme":"dark","primaryApiKey":"` + tokenMark + `"}' | paddock run -s inside -- sh -c 'tee ~/.claude.json >~/.claude.json.backup'
mkdir ~/.codex; echo '` + content + `' >~/.codex/auth.json; paddock auth import codex -s copied
`
}

func checkStoredLogin(t *testing.T, l *lab.Lab, _ string) {
	i := serveLogins(l, http.NotFoundHandler())
	fakeAgent(l, "claude", callWithLogin("claude")+"cat ~/.claude.json")
	output := inStore(l, `cd project; paddock run -s inside -- sh -c "$1; true" || true`, strings.TrimSpace(findTokens)+"\necho canary in")
	wantNoTokens(t, output)
	followSteps(t, l, "project", [][]string{
		{"paddock claude -s inside", "paid\n", "dark", "made in this sandbox"},
		{"paddock claude -s other", "has no login or key", "authentication_error"},
		{"paddock auth status", "ChatGPT login (Plus) that was made in this sandbox: inside", "Google login"},
		{"paddock auth clear --all; grep -r " + tokenMark + " ../paddock/state/sandboxes/*/inside/logins || echo none left", "none left"},
	})
	wantRefreshes(t, i, 1)
}

func checkStoredCopyOfLogin(t *testing.T, l *lab.Lab, _ string) {
	i := serveLogins(l, http.NotFoundHandler())
	i.expire(l, "codex")
	fakeAgent(l, "codex", callWithLogin("codex")+findTokens+"true")
	output := inStore(l, "cd project; paddock codex -s copied")
	mustHave(t, output, "paid\n")
	wantNoTokens(t, output)
	mustHave(t, l.ReadFile("~/.codex/auth.json"), refreshToken(1))
}
