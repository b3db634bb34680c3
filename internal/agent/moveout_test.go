package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// geminiKeyOfTester holds the key made-up-key, as Node encrypts it for the user tester on the machine paddock.
const geminiKeyOfTester = "010101010101010101010101:0bc594fc6480cacf14a93ce0cebb58fe:a569dc681d455588af738935e0c36d79a5ce0980815a9fa364b8" +
	"047d7be613fdea57bdc22d7983681ffd278f5b13c6438981d69190c418a051b2ddb29006984cf4e31e961e403ec0ec9552af24848d3aa4c7c8bc32f0811f1cd8"

// moveOut moves the logins out of the private home, and returns the notices.
func (w *world) moveOut() string {
	w.Helper()
	w.Spec.MovedLogins = w.path("moved")
	notices, err := MoveLoginsOut(w.Host, w.path("private"), w.Spec.MovedLogins)
	w.must(err)
	return strings.Join(notices, "\n")
}

func TestEveryAgentsStoreIsMovedOut(t *testing.T) {
	const copilotFile, piFile, opencodeFile = ".copilot/config.json", ".pi/agent/auth.json", ".local/share/opencode/auth.json"
	for _, c := range []struct{ agent, file, content, stays, secret, says string }{
		{"pi", piFile, `{"groq": {"type": "api_key", "key": "made-up"}, "xai": {"key": "MY_KEY"}}`, "MY_KEY", "GROQ_API_KEY@api.groq.com", "they serve it"},
		{"pi", piFile, `{"anthropic": {"type": "oauth", "refresh": "made-up"}}`, "", "", "cannot serve anthropic"},
		{
			"copilot", copilotFile, "// A comment.\n" + `{"theme": "dark", "copilotTokens": {"https://github.com:me": "made-up", "x": "made-up"}}`,
			"dark", copilotToken + "@api.githubcopilot.com", "they serve it",
		},
		{"copilot", copilotFile, `{"copilot_tokens": {"https://github.com.example:me": "made-up"}}`, "", "", "cannot serve"},
		{"opencode", opencodeFile, `{"other": {"type": "oauth", "access": "", "refresh": "made-up"}}`, "", "", "moved/opencode.json"},
		{"gemini", geminiKeyFile, geminiKeyOfTester, "", "GEMINI_API_KEY@" + googleHost, "they serve it"},
	} {
		w := newWorld(t, "USER=tester")
		w.write("private/"+c.file, c.content)
		notices := w.moveOut()
		w.holds(notices, c.says)
		w.holds(w.read("moved/"+c.agent+".json"), "made-up")
		left, _ := os.ReadFile(w.path("private/" + c.file))
		if strings.Contains(string(left), "made-up") || !strings.Contains(string(left), c.stays) || c.stays == "" && left != nil {
			t.Errorf("%s: %q is left inside", c.content, left)
		}
		secrets := strings.Join(w.accepting(c.agent).secretHosts(), " ")
		if !strings.HasPrefix(secrets, c.secret) || c.secret == "" && secrets != "" {
			t.Errorf("%s: the agent gets %q", c.content, secrets)
		}
		if c.secret == "" && strings.Contains(notices, "they serve it") {
			t.Errorf("%s: %s", c.content, notices)
		}
	}
}

func TestNoEncryptedFileOfGeminisReplacesAnother(t *testing.T) {
	w := newWorld(t)
	for _, content := range []string{"first", "second"} {
		w.write("private/"+geminiKeyFile, content)
		w.holds(w.moveOut(), w.path("moved/gemini."), "paddock auth set gemini")
	}
	kept, _ := filepath.Glob(w.path("moved/*.encrypted"))
	if len(kept) != 2 {
		t.Errorf("kept %q", kept)
	}
}

func TestACopyOfTheHostsLoginIsDroppedFromAmongOthers(t *testing.T) {
	for file, content := range map[string]string{
		".codex/auth.json":                `{"OPENAI_API_KEY": "typed", "tokens": {"access_token": "a", "refresh_token": "shared"}}`,
		".local/share/opencode/auth.json": `{"groq": {"type": "api", "key": "typed"}, "openai": {"access": "a", "refresh": "shared"}}`,
	} {
		w := newWorld(t)
		w.write("home/"+file, content)
		w.write("private/"+file, content)
		w.moveOut()
		moved := w.read("moved/" + strings.TrimPrefix(filepath.Base(filepath.Dir(file)), ".") + ".json")
		if strings.Contains(moved, "shared") || !strings.Contains(moved, "typed") {
			t.Errorf("%s is moved as %s", file, moved)
		}
	}
}
