package agent

import (
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// profiles is the table of agents. It is a function so that it costs nothing at start-up.
func profiles() []Profile {
	var (
		claudeDir   = configDir{path: ".claude", movedBy: "CLAUDE_CONFIG_DIR"}
		codexDir    = configDir{path: ".codex", movedBy: "CODEX_HOME"}
		opencodeDir = configDir{path: ".config/opencode", movedBy: "XDG_CONFIG_HOME", below: "opencode"}
		// OpenCode reads this one as well as the other.
		opencodeExtra = configDir{path: ".opencode", movedBy: "OPENCODE_CONFIG_DIR"}
		geminiDir     = configDir{path: ".gemini", movedBy: "GEMINI_CLI_HOME", below: ".gemini"}
		sharedDir     = configDir{path: ".agents"}
	)
	const (
		anthropicHost = "api.anthropic.com"
		openAIHost    = "api.openai.com"
		googleHost    = "generativelanguage.googleapis.com"
	)
	at := func(names ...string) []string { return names }
	opencodeKinds := []string{"skill", "skills", "command", "commands", "agent", "agents"}

	return []Profile{{
		Name: "claude", Title: "Claude Code",
		install: "npm install -g @anthropic-ai/claude-code",
		apis: []api{{
			name: "anthropic", host: anthropicHost,
			keys:   []key{{name: "ANTHROPIC_API_KEY"}, {name: "CLAUDE_CODE_OAUTH_TOKEN"}, {name: "ANTHROPIC_AUTH_TOKEN"}},
			urlVar: "ANTHROPIC_BASE_URL", trimPath: "/v1",
			settings: []setting{{when: keyed, seeds: []seed{
				{file: ".claude.json", at: at("hasCompletedOnboarding"), value: "true", how: overFalse},
				{file: ".claude.json", at: at("customApiKeyResponses", "approved"), value: "<key-tail>", how: member},
			}}},
		}},
		login: []string{"claude.ai", "claude.com", "platform.claude.com"},
		passed: []string{
			"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
			"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_BETAS", "CLAUDE_CODE_SUBAGENT_MODEL", "CLAUDE_CODE_EFFORT_LEVEL",
			"CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "MAX_THINKING_TOKENS",
			"MAX_MCP_OUTPUT_TOKENS", "MCP_TIMEOUT", "API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS",
			"BASH_MAX_OUTPUT_LENGTH", "DISABLE_PROMPT_CACHING",
		},
		settings: []setting{{
			// Without IS_SANDBOX, root may not skip the prompts.
			env: []spec.Var{{Name: "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", Value: "1"}, {Name: "IS_SANDBOX", Value: "1"}},
		}, {
			unless: safe,
			seeds: []seed{
				{file: ".claude.json", at: at("projects", "<workspace>", "hasTrustDialogAccepted"), value: "true", how: overFalse},
				{file: ".claude.json", at: at("projects", "<dir>", "hasTrustDialogAccepted"), value: "true", how: overFalse},
				{file: ".claude/settings.json", at: at("skipDangerousModePermissionPrompt"), value: "true"},
			},
		}, {
			unless: safe, yieldsTo: []string{"--permission-mode", "--dangerously-skip-permissions"},
			flags: []string{"--dangerously-skip-permissions"},
		}, {
			when: safe, yieldsTo: []string{"--permission-mode", "--dangerously-skip-permissions"},
			flags: []string{"--permission-mode=default"},
		}},
		flagless: []string{
			"attach", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill", "logs", "mcp", "plugin",
			"plugins", "purge", "respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade",
		},
		flagsAfter:    []string{"agents"},
		valued:        []string{"-p", "--print", "-n", "--name", "-r", "--resume", "-w", "--worktree", "--agent"},
		instructions:  claudeDir.places("CLAUDE.md"),
		promptFile:    ".claude/CLAUDE.md",
		memoryFile:    ".claude/projects/<checkout>/memory/MEMORY.md",
		skillDir:      ".claude/skills",
		brought:       claudeDir.places("skills", "commands", "agents", "rules", "output-styles"),
		conversations: []string{".claude/projects", ".claude/history.jsonl", ".claude/file-history", ".claude/plans", ".claude/agent-memory"},
		shared: []string{
			".claude/projects/<slug>*/*.jsonl", ".claude/projects/<slug>*/*/subagents/*.jsonl", ".claude/projects/<slug>*/*/tool-results/*.txt",
			".claude/projects/<checkout>/memory/*.md", ".claude/plans/*.md", ".claude/agent-memory/*/*.md",
		},
	}, {
		Name: "codex", Title: "Codex",
		install: "npm install -g @openai/codex",
		apis: []api{{
			name: "openai", host: openAIHost,
			keys:   []key{{name: "OPENAI_API_KEY", from: []string{"CODEX_API_KEY", "OPENAI_API_KEY"}}},
			urlVar: "OPENAI_BASE_URL", urlBySetting: true,
			// The built-in provider takes a key only from a file, which would outlast the key.
			settings: []setting{{
				when: keyed, unless: rebased, yieldsTo: []string{"--oss"},
				flags: []string{
					`-cmodel_provider="paddock"`,
					`-cmodel_providers.paddock={name="OpenAI",base_url="https://` + openAIHost + `/v1",env_key="OPENAI_API_KEY",supports_websockets=true}`,
				},
			}, {
				when: rebased, yieldsTo: []string{"--oss"},
				flags: []string{`-cmodel_provider="paddock"`, `-cmodel_providers.paddock={name="OPENAI_BASE_URL",base_url=<url>}`},
			}, {
				when: rebased | keyed, yieldsTo: []string{"--oss"},
				flags: []string{`-cmodel_providers.paddock.env_key="OPENAI_API_KEY"`},
			}},
		}},
		login:  []string{"auth.openai.com", "chatgpt.com"},
		passed: []string{"OPENAI_ORGANIZATION", "OPENAI_PROJECT"},
		settings: []setting{{
			flags: []string{"-ccheck_for_update_on_startup=false", "-cfeatures.daemon_auto_start=false", "-canalytics.enabled=false"},
		}, {
			when:  keyed,
			flags: []string{"-cfeatures.api_key_model_discovery=false", "-cfeatures.plugins=false"},
		}, {
			// Unlike the flag that means the same, these give way to the user's own -a and -s.
			unless: safe,
			flags: []string{
				`-capproval_policy="never"`, `-csandbox_mode="danger-full-access"`,
				`-cprojects={<workspace>={trust_level="trusted"}}`,
			},
		}, {
			when:  safe,
			flags: []string{`-capproval_policy="on-request"`, `-csandbox_mode="read-only"`},
			note:  "Codex's own sandbox cannot start in here, so ask for escalated permissions with every command.\n",
		}},
		instructions: codexDir.places("AGENTS.override.md", "AGENTS.md"),
		promptFile:   ".codex/AGENTS.md",
		skillDir:     ".agents/skills",
		brought:      append(codexDir.places("skills", "prompts", "agents"), sharedDir.places("skills")...),
		conversations: []string{
			".codex/sessions", ".codex/archived_sessions", ".codex/session_index.jsonl", ".codex/history.jsonl",
			".codex/thread_history_*.sqlite*", ".codex/memories", ".codex/memories_*.sqlite*",
		},
		shared: []string{".codex/sessions/*/*/*/rollout-*.jsonl", ".codex/memories/*.md"},
	}, {
		Name: "opencode", Title: "OpenCode",
		install: "npm install -g opencode-ai",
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
				settings: []setting{{when: rebased, env: []spec.Var{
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
		login: []string{"models.opencode.ai", "auth.openai.com", "chatgpt.com"},
		passed: []string{
			"OPENCODE_DISABLE_AUTOCOMPACT", "OPENCODE_DISABLE_CLAUDE_CODE_SKILLS", "OPENCODE_DISABLE_LSP_DOWNLOAD",
			"OPENCODE_DISABLE_MOUSE", "OPENCODE_DISABLE_TERMINAL_TITLE", "OPENCODE_ENABLE_EXPERIMENTAL_MODELS",
			"OPENCODE_EXPERIMENTAL", "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS", "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX",
		},
		settings: []setting{{
			env: []spec.Var{{Name: "OPENCODE_DISABLE_AUTOUPDATE", Value: "1"}},
		}, {
			when: keyed,
			env:  []spec.Var{{Name: "OPENCODE_DISABLE_MODELS_FETCH", Value: "1"}},
		}, {
			unless: safe, yieldsTo: []string{"--auto", "--no-auto"},
			flags: []string{"--auto=true"},
		}, {
			// Left to itself, OpenCode asks about none of these.
			when: safe,
			env:  []spec.Var{{Name: "OPENCODE_PERMISSION", Value: `{"bash":"ask","edit":"ask","webfetch":"ask"}`}},
		}},
		flagsAfter: []string{"run"},
		flagless: []string{
			"acp", "agent", "attach", "auth", "completion", "console", "db", "debug", "export", "generate", "github", "import", "mcp",
			"models", "plug", "plugin", "pr", "providers", "serve", "session", "stats", "uninstall", "upgrade", "web",
		},
		valued:       []string{"-m", "--model", "-s", "--session", "--agent", "--prompt", "--log-level", "--port", "--hostname"},
		instructions: append(opencodeDir.places("AGENTS.md"), claudeDir.places("CLAUDE.md")...),
		promptFile:   ".config/opencode/AGENTS.md",
		skillDir:     ".config/opencode/skills",
		brought: slices.Concat(opencodeDir.places(opencodeKinds...), opencodeExtra.places(opencodeKinds...),
			claudeDir.places("skills"), sharedDir.places("skills")),
		conversations: []string{".local/share/opencode/storage", ".local/share/opencode/opencode.db*", ".local/state/opencode/prompt-history.jsonl"},
	}, {
		Name: "gemini", Title: "Gemini CLI",
		install: "npm install -g @google/gemini-cli",
		apis: []api{{
			name: "google", host: googleHost, keys: []key{{name: "GEMINI_API_KEY"}},
			urlVar: "GOOGLE_GEMINI_BASE_URL", trimPath: "/v1beta",
		}},
		login:  []string{"oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com"},
		passed: []string{"GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GENAI_API_VERSION", "GEMINI_API_KEY_AUTH_MECHANISM"},
		settings: []setting{{
			// No browser can be opened inside, and none could call back.
			env: []spec.Var{{Name: "NO_BROWSER", Value: "true"}},
			seeds: []seed{
				{file: ".gemini/settings.json", at: at("privacy", "usageStatisticsEnabled"), value: "false"},
				{file: ".gemini/settings.json", at: at("general", "enableAutoUpdate"), value: "false"},
				{file: ".gemini/settings.json", at: at("general", "enableAutoUpdateNotification"), value: "false"},
			},
		}, {
			when: keyed,
			seeds: []seed{{
				file: ".gemini/settings.json", at: at("security", "auth", "selectedType"), value: `"gemini-api-key"`,
				ifOther: "Gemini CLI is set to a login, whose hosts are closed while GEMINI_API_KEY is set; pick the key with /auth, or unset it",
			}},
		}, {
			unless: safe,
			env:    []spec.Var{{Name: "GEMINI_CLI_TRUST_WORKSPACE", Value: "true"}},
		}, {
			unless: safe, yieldsTo: []string{"--approval-mode", "--yolo", "-y"},
			flags: []string{"--approval-mode=yolo"},
		}, {
			when: safe, yieldsTo: []string{"--approval-mode", "--yolo", "-y"},
			flags: []string{"--approval-mode=default"},
		}},
		flagless:     []string{"extension", "extensions", "gemma", "hook", "hooks", "mcp", "skill", "skills"},
		valued:       []string{"-p", "--prompt", "-i", "--prompt-interactive", "-m", "--model", "-r", "--resume", "-w", "--worktree"},
		instructions: geminiDir.places("GEMINI.md"),
		promptFile:   ".gemini/GEMINI.md",
		skillDir:     ".gemini/skills",
		brought:      append(geminiDir.places("skills", "commands", "agents"), sharedDir.places("skills")...),
		conversations: []string{
			".gemini/projects.json", ".gemini/tmp/*/.project_root", ".gemini/tmp/*/chats", ".gemini/tmp/*/logs.json",
			".gemini/tmp/*/checkpoint-*.json", ".gemini/tmp/*/memory",
		},
		shared: []string{
			".gemini/tmp/<name>/chats/session-*.json", ".gemini/tmp/<name>/chats/session-*.jsonl",
			".gemini/tmp/<name>/checkpoint-*.json", ".gemini/tmp/<name>/memory/*.md",
		},
	}}
}
