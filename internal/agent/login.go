package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxLogin bounds a file of credentials, which holds a few tokens.
const maxLogin = 1 << 20

// MainKeys lists the variables of the agent's first provider. The usual one comes first.
func (p Profile) MainKeys() []string { return p.apis[0].variables() }

// Reads reports whether the agent takes a key from that variable.
func (p Profile) Reads(variable string) bool {
	return slices.ContainsFunc(p.apis, func(a api) bool { return slices.Contains(a.variables(), variable) })
}

// VariableFor returns the variable that a value meant for another belongs in.
// Anthropic's API does not take a subscription's token in the header of an API key.
func VariableFor(meant, value string) string {
	if meant == "ANTHROPIC_API_KEY" && strings.HasPrefix(value, "sk-ant-oat") {
		return "CLAUDE_CODE_OAUTH_TOKEN"
	}
	return meant
}

// A Login is what Codex keeps on the user's machine: tokens, or else a key.
type Login struct {
	Path string
	// Key is set if there are no tokens.
	Key string

	content []byte
}

func codexLogin() place { return place{configDir{path: ".codex", movedBy: "CODEX_HOME"}, "auth.json"} }

// ReadCodexLogin reads the user's login. No error repeats any of it.
func ReadCodexLogin(h host.Host) (Login, error) {
	const keyField, next = "OPENAI_API_KEY", `run codex login on this machine, with cli_auth_credentials_store = "file" in its config`
	login := Login{Path: codexLogin().onHost(h)}
	path, _, err := h.Resolve(login.Path)
	var content []byte
	if err == nil {
		content, err = safefs.ReadFile(os.OpenFile, path, maxLogin)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return login, msg.WithHint(fmt.Errorf("there is no login at %s", login.Path), next)
	} else if err != nil {
		return login, msg.WithHint(fmt.Errorf("reading %s: %w", login.Path, err), next)
	}
	var fields, tokens map[string]json.RawMessage
	if json.Unmarshal(content, &fields) == nil && json.Unmarshal(fields["tokens"], &tokens) == nil && len(tokens) > 0 {
		// The tokens work without the key that a login may have brought along, so it stays outside.
		fields[keyField] = json.RawMessage("null")
		login.content, err = json.Marshal(fields)
		return login, err
	}
	if json.Unmarshal(fields[keyField], &login.Key) != nil || login.Key == "" {
		return login, msg.WithHint(fmt.Errorf("%s holds neither a login nor a key", login.Path), next)
	}
	return login, nil
}

// CopyTo writes the tokens to a private home, in place of any login there.
func (l Login) CopyTo(home *os.Root) error {
	name := codexLogin().inside()
	if err := safefs.ReplaceFile(home, name, l.content); err != nil {
		return msg.WithHint(fmt.Errorf("writing ~/%s in the sandbox: %w", name, err), "in paddock shell, move away what is in its place")
	}
	return nil
}
