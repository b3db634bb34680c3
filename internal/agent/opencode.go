package agent

import (
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// opencodeProfile describes OpenCode.
func opencodeProfile() Profile {
	opencodeDir := configDir{path: ".config/opencode", envVar: "XDG_CONFIG_HOME", envSubdir: "opencode"}
	// OpenCode reads this directory in addition to opencodeDir.
	opencodeExtra := configDir{path: ".opencode", envVar: "OPENCODE_CONFIG_DIR"}
	opencodeKinds := []string{"skill", "skills", "command", "commands", "agent", "agents"}
	return Profile{
		Name: "opencode", Title: "OpenCode",
		installCommand: "npm install -g opencode-ai",
		apis: []api{
			{
				name: "anthropic", host: anthropicHost, keys: []key{{name: "ANTHROPIC_API_KEY"}},
				urlVar: "ANTHROPIC_BASE_URL", trimPath: "/v1", addPath: "/v1",
			},
			{name: "openai", host: openAIHost, keys: []key{{name: "OPENAI_API_KEY"}}, urlVar: "OPENAI_BASE_URL"},
			{
				name: "google", host: googleHost,
				keys:   []key{{name: "GOOGLE_GENERATIVE_AI_API_KEY", from: []string{"GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"}}},
				urlVar: "GOOGLE_GEMINI_BASE_URL", urlBySetting: true, trimPath: "/v1beta", addPath: "/v1beta",
				settings: []setting{{when: hasBaseURL, env: []spec.Var{
					{Name: "OPENCODE_CONFIG_CONTENT", Value: `{"provider":{"google":{"options":{"baseURL":<url>}}}}`},
				}}},
			},
			{host: "api.groq.com", keys: []key{{name: "GROQ_API_KEY"}}},
			{host: "api.deepseek.com", keys: []key{{name: "DEEPSEEK_API_KEY"}}},
			{host: "api.mistral.ai", keys: []key{{name: "MISTRAL_API_KEY"}}},
			{host: "api.x.ai", keys: []key{{name: "XAI_API_KEY"}}},
			{host: "openrouter.ai", keys: []key{{name: "OPENROUTER_API_KEY"}}},
			{host: "opencode.ai", keys: []key{{name: "OPENCODE_API_KEY"}}},
		},
		loginHosts: []string{"models.opencode.ai"},
		login:      opencodeLogin(),
		passedEnv: []string{
			"OPENCODE_DISABLE_AUTOCOMPACT", "OPENCODE_DISABLE_CLAUDE_CODE_SKILLS", "OPENCODE_DISABLE_LSP_DOWNLOAD",
			"OPENCODE_DISABLE_MOUSE", "OPENCODE_DISABLE_TERMINAL_TITLE", "OPENCODE_ENABLE_EXPERIMENTAL_MODELS",
			"OPENCODE_EXPERIMENTAL", "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS", "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX",
		},
		settings: []setting{{
			env: []spec.Var{{Name: "OPENCODE_DISABLE_AUTOUPDATE", Value: "1"}},
		}, {
			when: hasKey,
			env:  []spec.Var{{Name: "OPENCODE_DISABLE_MODELS_FETCH", Value: "1"}},
		}, {
			unless: safeMode, overriddenBy: []string{"--auto", "--no-auto"},
			flags: []string{"--auto=true"},
		}, {
			// By default OpenCode asks about none of these.
			when: safeMode,
			env:  []spec.Var{{Name: "OPENCODE_PERMISSION", Value: `{"bash":"ask","edit":"ask","webfetch":"ask"}`}},
		}},
		flagsAfter: []string{"run"},
		flagless: []string{
			"acp", "agent", "attach", "auth", "completion", "console", "db", "debug", "export", "generate", "github", "import", "mcp",
			"models", "plug", "plugin", "pr", "providers", "serve", "session", "stats", "uninstall", "upgrade", "web",
		},
		valueFlags:   []string{"-m", "--model", "-s", "--session", "--agent", "--prompt", "--log-level", "--port", "--hostname"},
		SimilarFlags: []string{"--cors", "--dir", "--share", "-s"},
		instructions: append(opencodeDir.paths("AGENTS.md"), claudeDir.paths("CLAUDE.md")...),
		promptFile:   ".config/opencode/AGENTS.md",
		skillDir:     ".config/opencode/skills",
		userDirs: slices.Concat(opencodeDir.paths(opencodeKinds...), opencodeExtra.paths(opencodeKinds...),
			claudeDir.paths("skills"), sharedDir.paths("skills")),
		resume:        []string{"--continue"},
		userSetup:     usersetup.OpenCode,
		conversations: []string{".local/share/opencode/storage", ".local/share/opencode/opencode.db*", ".local/state/opencode/prompt-history.jsonl"},
	}
}
