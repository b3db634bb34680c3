package agent

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// noRefreshToken fills the field of a refresh token inside, for the agents that require one.
const noRefreshToken = store.StandInPrefix + "none"

func secretFor(name string, hosts ...string) []spec.Secret {
	return []spec.Secret{{Name: name, Hosts: hosts}}
}

// chatGPTSecret returns the secret for a ChatGPT login, whose stand-in is a JWT because the agents read its claims.
// OpenAI may send a workspace to a host of its own.
func chatGPTSecret(name string, c login.Credential) []spec.Secret {
	return []spec.Secret{{Name: name, Hosts: []string{"chatgpt.com", "*.chatgpt.com"}, Only: "/backend-api/**", Prefix: c.Claims.TokenPrefix()}}
}

// claudeLogin describes the login of Claude Code. Inside, it takes the form of a token from `claude setup-token`, which
// Claude Code never refreshes.
func claudeLogin() loginMethod {
	state := configPath{configDir{envVar: claudeDir.envVar}, ".claude.json"}
	return loginMethod{
		format: spec.ClaudeLogin, files: append(claudeDir.paths(".credentials.json"), state), keychainItem: claudeKeychainItem,
		serve:    serveClaude,
		weakKeys: []string{"ANTHROPIC_API_KEY"}, keyWinsInside: true,
		keyChosen: func(h host.Host, value string) bool {
			var settings struct{ CustomAPIKeyResponses struct{ Approved []string } }
			_ = json.Unmarshal(readHostSettings(h, state), &settings) // A damaged file approves nothing.
			return slices.Contains(settings.CustomAPIKeyResponses.Approved, value[max(0, len(value)-keyTailLength):])
		},
		command: []string{"auth", "login"}, refusedArgs: []string{"auth login", "setup-token", "/login"},
	}
}

func claudeKeychainItem(h host.Host) (service, account string) {
	service = "Claude Code-credentials"
	if dir := h.Getenv(claudeDir.envVar); dir != "" {
		sum := sha256.Sum256(norm.NFC.Bytes([]byte(dir)))
		service += fmt.Sprintf("-%x", sum[:4])
	}
	return service, cmp.Or(h.Getenv("USER"), h.Getenv("LOGNAME"))
}

func serveClaude(c login.Credential) (servedLogin, bool) {
	if c.IsKey {
		return servedLogin{title: "Anthropic Console key", api: anthropicHost, secrets: secretFor("ANTHROPIC_API_KEY", anthropicHost)}, true
	}
	env := []spec.Var{
		{Name: "CLAUDE_CODE_OAUTH_SCOPES", Value: strings.Join(c.Scopes, " ")},
		{Name: "CLAUDE_CODE_SUBSCRIPTION_TYPE", Value: c.Plan},
		{Name: "CLAUDE_CODE_RATE_LIMIT_TIER", Value: c.Tier},
	}
	return servedLogin{
		title: withPlan("Claude login", c.Plan), api: anthropicHost,
		secrets: secretFor("CLAUDE_CODE_OAUTH_TOKEN", anthropicHost, "mcp-proxy.anthropic.com"),
		env:     slices.DeleteFunc(env, func(v spec.Var) bool { return v.Value == "" }),
	}, true
}

// codexLogin describes the login of Codex. Inside, it takes the form of an auth.json with made-up tokens.
func codexLogin(dir configDir) loginMethod {
	file := configPath{dir, "auth.json"}
	return loginMethod{
		format: spec.CodexLogin, files: []configPath{file},
		serve: func(c login.Credential) (servedLogin, bool) {
			if c.IsKey {
				return servedLogin{title: "OpenAI key from Codex", api: openAIHost, secrets: secretFor("OPENAI_API_KEY", openAIHost)}, true
			}
			return servedLogin{title: withPlan("ChatGPT login", c.Plan), api: openAIHost, secrets: chatGPTSecret("PADDOCK_CODEX_LOGIN", c)}, true
		},
		present: func(s Setup, logins []presentedLogin) ([]spec.Var, error) {
			return nil, writeCodexLogin(s, file.inHome(), logins)
		},
		weakKeys: []string{"OPENAI_API_KEY"},
		command:  []string{"login"}, refusedArgs: []string{"login"},
	}
}

// writeCodexLogin writes a file of stand-ins to the private home. With no login, it removes such a file, so that Codex
// does not believe that it has one.
func writeCodexLogin(s Setup, name string, logins []presentedLogin) error {
	if len(logins) == 0 || logins[0].IsKey {
		old, _ := readPrivate(s.Home, name, login.MaxStore) // A file that cannot be read is not ours.
		if bytes.Contains(old, []byte(noRefreshToken)) {
			return s.Home.Remove(name)
		}
		return nil
	}
	l := logins[0]
	content := fmt.Appendf(nil,
		`{"auth_mode":"chatgpt","last_refresh":%s,"tokens":{"id_token":%[2]s,"access_token":%[2]s,"refresh_token":%s,"account_id":%s}}`,
		quote(time.Now().UTC().Format(time.RFC3339)), quote(l.standIn), quote(noRefreshToken), quote(l.Account))
	return safefs.ReplaceFile(s.Home, name, content)
}

// opencodeLogin describes OpenCode's store of logins and keys. Inside, a variable replaces that file.
func opencodeLogin() loginMethod {
	dataDir := configDir{path: ".local/share/opencode", envVar: "XDG_DATA_HOME", envSubdir: "opencode"}
	return loginMethod{
		format: spec.OpenCodeLogin, files: dataDir.paths("auth.json"), perProvider: true,
		serve: serveOpenCode, present: presentOpenCode,
		weakKeys: []string{
			"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY", "GROQ_API_KEY",
			"DEEPSEEK_API_KEY", "MISTRAL_API_KEY", "XAI_API_KEY", "OPENROUTER_API_KEY", "OPENCODE_API_KEY",
		},
		command: []string{"auth", "login"}, refusedArgs: []string{"auth login", "providers login", "console login"},
		closed: []string{gitHubTokenEndpoint},
	}
}

// opencodeHosts returns the host of each provider whose key paddock can take from OpenCode's store.
func opencodeHosts() map[string]string {
	return map[string]string{
		"anthropic": anthropicHost, "openai": openAIHost, "google": googleHost, "groq": "api.groq.com",
		"deepseek": "api.deepseek.com", "mistral": "api.mistral.ai", "xai": "api.x.ai", "openrouter": "openrouter.ai",
		"opencode": "opencode.ai", "opencode-go": "opencode.ai", "cerebras": "api.cerebras.ai", "fireworks-ai": "api.fireworks.ai",
		"huggingface": "router.huggingface.co", "minimax": "api.minimax.io", "moonshotai": "api.moonshot.ai",
		"nvidia": "integrate.api.nvidia.com", "togetherai": "api.together.xyz", "zai": "api.z.ai", "zai-coding-plan": "api.z.ai",
	}
}

// serveOpenCode serves the subscriptions whose providers admit OpenCode, and the keys whose hosts are known.
func serveOpenCode(c login.Credential) (servedLogin, bool) {
	name := "PADDOCK_OPENCODE_" + strings.ToUpper(strings.ReplaceAll(c.Entry, "-", "_"))
	switch provider := opencodeHosts()[c.Entry]; {
	case c.IsKey && provider != "":
		return servedLogin{title: c.Entry + " key from OpenCode", api: provider, secrets: secretFor(name, provider)}, true
	case !c.IsKey && c.Entry == login.OpenCodeChatGPT:
		return servedLogin{title: withPlan("ChatGPT login", c.Plan), api: openAIHost, secrets: chatGPTSecret(name, c)}, true
	case !c.IsKey && c.Entry == login.OpenCodeCopilot && c.Account == "": // An account here is a GitHub Enterprise server.
		return servedLogin{title: "GitHub Copilot login", secrets: secretFor(name, "api.githubcopilot.com")}, true
	}
	return servedLogin{}, false
}

func presentOpenCode(_ Setup, logins []presentedLogin) ([]spec.Var, error) {
	if len(logins) == 0 {
		return nil, nil
	}
	type entry struct {
		Type    string `json:"type"`
		Key     string `json:"key,omitempty"`
		Access  string `json:"access,omitempty"`
		Refresh string `json:"refresh,omitempty"`
		Expires int64  `json:"expires,omitempty"`
		Account string `json:"accountId,omitempty"`
	}
	entries := map[string]entry{}
	for _, l := range logins {
		if l.IsKey {
			entries[l.Entry] = entry{Type: "api", Key: l.standIn}
			continue
		}
		// For Copilot, OpenCode sends the field of the refresh token as the bearer.
		entries[l.Entry] = entry{Type: "oauth", Access: l.standIn, Refresh: l.standIn, Expires: login.FarFuture * 1000, Account: l.Account}
	}
	content, err := json.Marshal(entries)
	return []spec.Var{{Name: "OPENCODE_AUTH_CONTENT", Value: string(content)}}, err
}

// geminiLogin describes the login of Gemini CLI. Its token opens all of the user's Google Cloud, so it is sent only
// where Gemini CLI needs it.
func geminiLogin(dir configDir) loginMethod {
	const variable = "GOOGLE_CLOUD_ACCESS_TOKEN"
	return loginMethod{
		format: spec.GeminiLogin, files: dir.paths("oauth_creds.json"),
		serve: func(c login.Credential) (servedLogin, bool) {
			if c.IsKey {
				return servedLogin{title: "Gemini API key", api: googleHost, secrets: secretFor("GEMINI_API_KEY", googleHost)}, true
			}
			userInfo := spec.Secret{Name: variable, Hosts: []string{"www.googleapis.com"}, Only: "/oauth2/v2/userinfo GET", Shared: true}
			return servedLogin{
				title: "Google login", api: googleHost,
				secrets: append(secretFor(variable, "cloudcode-pa.googleapis.com"), userInfo),
				env:     []spec.Var{{Name: "GOOGLE_GENAI_USE_GCA", Value: "true"}},
			}, true
		},
		weakKeys:  []string{"GEMINI_API_KEY"},
		keyChosen: func(h host.Host, _ string) bool { return geminiAuthType(h, dir) == "gemini-api-key" },
		closed:    []string{"oauth2.googleapis.com/token", "oauth2.googleapis.com/revoke", "www.googleapis.com/oauth2/*/token", "accounts.google.com/o/oauth2/**"},
	}
}

// geminiAuthType returns the way of paying that the user has picked in Gemini CLI on the host.
func geminiAuthType(h host.Host, dir configDir) string {
	var settings struct {
		Security struct{ Auth struct{ SelectedType string } }
	}
	_ = json.Unmarshal(readHostSettings(h, configPath{dir, "settings.json"}), &settings) // A damaged file picks nothing.
	return settings.Security.Auth.SelectedType
}
