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

// MainKeys lists the variables that can hold a key for the agent's main provider. The usual one comes first.
func (p Profile) MainKeys() []string { return p.apis[0].variables() }

// ReadsKey reports whether the agent takes a key from that variable.
func (p Profile) ReadsKey(variable string) bool {
	return slices.ContainsFunc(p.apis, func(a api) bool { return slices.Contains(a.variables(), variable) })
}

// VariableFor returns the variable in which to store a value that the user meant for another. The two differ for a
// Claude subscription token, which Anthropic's API does not accept as an API key.
func VariableFor(meant, value string) string {
	if meant == "ANTHROPIC_API_KEY" && strings.HasPrefix(value, "sk-ant-oat") {
		return "CLAUDE_CODE_OAUTH_TOKEN"
	}
	return meant
}

// A Login is the credential that Codex keeps on the user's machine: either tokens or an API key.
type Login struct {
	Path string
	// Key is set if there are no tokens.
	Key string

	content []byte
}

// codexLogin returns the location of Codex's login file.
func codexLogin() configPath {
	return configPath{configDir{path: ".codex", envVar: "CODEX_HOME"}, "auth.json"}
}

// ReadCodexLogin reads the user's Codex login. Its errors never quote the file's content.
func ReadCodexLogin(h host.Host) (Login, error) {
	const keyField = "OPENAI_API_KEY"
	const next = `run codex login on this machine, with cli_auth_credentials_store = "file" in its config`
	login := Login{Path: codexLogin().onHost(h)}
	path, _, err := h.Resolve(login.Path)
	var content []byte
	if err == nil {
		content, err = safefs.ReadFile(os.OpenFile, path, maxLogin)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return login, msg.WithHint(fmt.Errorf("there is no login at %s", login.Path), next)
	}
	if err != nil {
		return login, msg.WithHint(fmt.Errorf("reading %s: %w", login.Path, err), next)
	}
	var fields, tokens map[string]json.RawMessage
	err = json.Unmarshal(content, &fields)
	if err == nil {
		err = json.Unmarshal(fields["tokens"], &tokens)
	}
	if err == nil && len(tokens) > 0 {
		// A login may hold an API key as well. The tokens work without it, so the key stays outside.
		fields[keyField] = json.RawMessage("null")
		login.content, err = json.Marshal(fields)
		return login, err
	}
	if err := json.Unmarshal(fields[keyField], &login.Key); err != nil || login.Key == "" {
		return login, msg.WithHint(fmt.Errorf("%s holds neither a login nor a key", login.Path), next)
	}
	return login, nil
}

// CopyTo writes the tokens to a private home, in place of any login there.
func (l Login) CopyTo(home *os.Root) error {
	name := codexLogin().inHome()
	if err := safefs.ReplaceFile(home, name, l.content); err != nil {
		return msg.WithHint(fmt.Errorf("writing ~/%s in the sandbox: %w", name, err), "in paddock shell, move away what is in its place")
	}
	return nil
}
