package agent

import (
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/github"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// copilotToken is the only variable from which paddock takes Copilot's token. Copilot CLI also reads GH_TOKEN and
// GITHUB_TOKEN, but users export those for other programs.
const copilotToken = "COPILOT_GITHUB_TOKEN"

// copilotProfile describes GitHub's Copilot CLI.
func copilotProfile() Profile {
	copilotDir := configDir{path: ".copilot", envVar: "COPILOT_HOME"}
	const events, summary = "*/events.jsonl", "workspace.yaml"
	return Profile{
		Name: "copilot", Title: "Copilot CLI",
		installCommand: "npm install -g @github/copilot",
		apis:           []api{copilotAPI()},
		login: loginMethod{
			format: spec.CopilotLogin, files: copilotDir.paths("config.json"), onlyInside: true, serve: serveCopilot,
			borrow: borrowGitHubLogin, lenderCommand: "gh auth login", refusedArgs: []string{"login"},
			closed: []string{"github.com:443/login/oauth/access_token", "github.com:443/login/device/code"},
		},
		passedEnv: []string{"COPILOT_MODEL"},
		settings: []setting{{
			// The built-in MCP servers act on GitHub with the token, which is not sent there.
			env:   []spec.Var{{Name: "COPILOT_AUTO_UPDATE", Value: "false"}},
			flags: []string{"--disable-builtin-mcps", "--disable-client-telemetry"},
		}, {
			// With exactly this value, Copilot CLI also trusts the directory.
			unless: safeMode,
			env:    []spec.Var{{Name: "COPILOT_ALLOW_ALL", Value: "true"}},
		}, {
			unless: safeMode, overriddenBy: []string{"--yolo", "--allow-all"},
			flags: []string{"--yolo"},
		}},
		flagless: []string{
			"app", "completion", "config", "help", "init", "instruction", "login", "lsp", "mcp", "memories", "plugin", "sandbox",
			"sessions", "skill", "update", "version", "workflow",
		},
		valueFlags: []string{"-p", "--prompt", "-i", "--interactive", "-n", "--name", "-r", "--resume", "--agent", "--model"},
		SimilarFlags: []string{
			"--allow-all", "--allow-all-mcp-server-instructions", "--allow-all-paths", "--allow-all-tools", "--allow-all-urls",
			"--allow-tool", "--allow-url", "--deny-tool", "--deny-url", "--name", "--secret-env-vars", "--share", "--share-gist", "-s",
		},
		instructions:  copilotDir.paths("copilot-instructions.md"),
		promptFile:    ".copilot/copilot-instructions.md",
		skillDir:      ".copilot/skills",
		userDirs:      append(copilotDir.paths("skills", "agents"), sharedDir.paths("skills")...),
		Transcripts:   Transcripts{dir: configPath{copilotDir, "session-state"}, Pattern: events, Attachments: []string{summary}},
		resume:        []string{"--resume=<id>"},
		conversations: []string{".copilot/session-state"},
		sharedFiles:   []string{".copilot/session-state/" + events, ".copilot/session-state/*/" + summary},
	}
}

// copilotAPI describes Copilot's API. Its token may be good for all of the user's repositories, so it goes only with the
// requests that ask a model, and those that look up the user's plan.
func copilotAPI() api {
	a := api{host: "api.githubcopilot.com", keys: []key{{name: copilotToken}}}
	a.scopes = []scope{{
		hosts: []string{a.host, "api.individual.githubcopilot.com", "api.business.githubcopilot.com", "api.enterprise.githubcopilot.com"},
		only:  []string{"/models/** GET POST", "/auto/** POST", "/chat/completions POST", "/responses GET POST", "/v1/messages/** POST"},
	}, {
		hosts:  []string{"api.github.com"},
		only:   []string{"/user GET", "/copilot_internal/user GET", "/copilot_internal/managed_settings GET", "/copilot_internal/content_exclusion GET"},
		shared: true,
	}}
	return a
}

// serveCopilot serves a token that Copilot CLI has saved, unless it is for an enterprise server.
func serveCopilot(c login.Credential) (servedLogin, bool) {
	a := copilotAPI()
	served := servedLogin{title: "GitHub login", api: a.host, secrets: a.bind(spec.Secret{Name: copilotToken}, a.host)}
	return served, strings.HasPrefix(c.Account, "https://"+github.PublicHost+":")
}

// borrowGitHubLogin returns the user's gh login as a login for Copilot, if gh seems to have one for github.com.
func borrowGitHubLogin(h host.Host) []servedLogin {
	if _, err := h.LookPath("gh"); err != nil {
		return nil
	}
	ghDir := configDir{path: ".config/gh", envVar: "XDG_CONFIG_HOME", envSubdir: "gh"}
	if filepath.IsAbs(h.Getenv("GH_CONFIG_DIR")) {
		ghDir = configDir{envVar: "GH_CONFIG_DIR"}
	}
	hasLogin := strings.Contains(string(readHostSettings(h, configPath{ghDir, "hosts.yml"})), github.PublicHost+":")
	if !hasLogin && h.Getenv("GH_TOKEN") == "" && h.Getenv("GITHUB_TOKEN") == "" {
		return nil
	}
	a := copilotAPI()
	token := spec.Secret{Name: copilotToken, From: copilotToken, Command: github.TokenCommand(github.PublicHost, "")}
	return []servedLogin{{title: "gh login", api: a.host, secrets: a.bind(token, a.host)}}
}
