package agent

import (
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// profiles is the table of agents. To add an agent, add a Profile here: the Profile type explains each field. It is a
// function so that it costs nothing at start-up.
func profiles() []Profile {
	var (
		claudeDir   = configDir{path: ".claude", envVar: "CLAUDE_CONFIG_DIR"}
		codexDir    = configDir{path: ".codex", envVar: "CODEX_HOME"}
		opencodeDir = configDir{path: ".config/opencode", envVar: "XDG_CONFIG_HOME", envSubdir: "opencode"}
		// OpenCode reads this directory in addition to opencodeDir.
		opencodeExtra = configDir{path: ".opencode", envVar: "OPENCODE_CONFIG_DIR"}
		geminiDir     = configDir{path: ".gemini", envVar: "GEMINI_CLI_HOME", envSubdir: ".gemini"}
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
		installCommand: "npm install -g @anthropic-ai/claude-code",
		apis: []api{{
			name: "anthropic", host: anthropicHost,
			keys:   []key{{name: "ANTHROPIC_API_KEY"}, {name: "CLAUDE_CODE_OAUTH_TOKEN"}, {name: "ANTHROPIC_AUTH_TOKEN"}},
			urlVar: "ANTHROPIC_BASE_URL", trimPath: "/v1",
			settings: []setting{{when: hasKey, seeds: []seed{
				{file: ".claude.json", keyPath: at("hasCompletedOnboarding"), value: "true", mode: replaceFalse},
				{file: ".claude.json", keyPath: at("customApiKeyResponses", "approved"), value: "<key-tail>", mode: addToList},
			}}},
		}},
		loginHosts: []string{"claude.ai", "claude.com", "platform.claude.com"},
		passedEnv: []string{
			"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
			"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_BETAS", "CLAUDE_CODE_SUBAGENT_MODEL", "CLAUDE_CODE_EFFORT_LEVEL",
			"CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "MAX_THINKING_TOKENS",
			"MAX_MCP_OUTPUT_TOKENS", "MCP_TIMEOUT", "API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS",
			"BASH_MAX_OUTPUT_LENGTH", "DISABLE_PROMPT_CACHING",
		},
		settings: []setting{{
			// Without IS_SANDBOX, Claude Code does not let root skip the permission prompts.
			env: []spec.Var{{Name: "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", Value: "1"}, {Name: "IS_SANDBOX", Value: "1"}},
		}, {
			unless: safeMode,
			seeds: []seed{
				{file: ".claude.json", keyPath: at("projects", "<workspace>", "hasTrustDialogAccepted"), value: "true", mode: replaceFalse},
				{file: ".claude.json", keyPath: at("projects", "<dir>", "hasTrustDialogAccepted"), value: "true", mode: replaceFalse},
				{file: ".claude/settings.json", keyPath: at("skipDangerousModePermissionPrompt"), value: "true"},
			},
		}, {
			unless: safeMode, overriddenBy: []string{"--permission-mode", "--dangerously-skip-permissions"},
			flags: []string{"--dangerously-skip-permissions"},
		}, {
			when: safeMode, overriddenBy: []string{"--permission-mode", "--dangerously-skip-permissions"},
			flags: []string{"--permission-mode=default"},
		}},
		flagless: []string{
			"attach", "auth", "auto-mode", "doctor", "gateway", "import", "install", "kill", "logs", "mcp", "plugin",
			"plugins", "purge", "respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade",
		},
		flagsAfter:    []string{"agents"},
		valueFlags:    []string{"-p", "--print", "-n", "--name", "-r", "--resume", "-w", "--worktree", "--agent"},
		instructions:  claudeDir.paths("CLAUDE.md"),
		promptFile:    ".claude/CLAUDE.md",
		memoryFile:    ".claude/projects/<checkout>/memory/MEMORY.md",
		skillDir:      ".claude/skills",
		userDirs:      claudeDir.paths("skills", "commands", "agents", "rules", "output-styles"),
		conversations: []string{".claude/projects", ".claude/history.jsonl", ".claude/file-history", ".claude/plans", ".claude/agent-memory"},
		sharedFiles: []string{
			".claude/projects/<slug>*/*.jsonl", ".claude/projects/<slug>*/*/subagents/*.jsonl", ".claude/projects/<slug>*/*/tool-results/*.txt",
			".claude/projects/<checkout>/memory/*.md", ".claude/plans/*.md", ".claude/agent-memory/*/*.md",
		},
	}, {
		Name: "codex", Title: "Codex",
		installCommand: "npm install -g @openai/codex",
		apis: []api{{
			name: "openai", host: openAIHost,
			keys:   []key{{name: "OPENAI_API_KEY", from: []string{"CODEX_API_KEY", "OPENAI_API_KEY"}}},
			urlVar: "OPENAI_BASE_URL", urlBySetting: true,
			// Codex's built-in provider reads a key only from a file, which would outlast the key, so these define
			// another provider.
			settings: []setting{{
				when: hasKey, unless: hasBaseURL, overriddenBy: []string{"--oss"},
				flags: []string{
					`-cmodel_provider="paddock"`,
					`-cmodel_providers.paddock={name="OpenAI",base_url="https://` + openAIHost + `/v1",env_key="OPENAI_API_KEY",supports_websockets=true}`,
				},
			}, {
				when: hasBaseURL, overriddenBy: []string{"--oss"},
				flags: []string{`-cmodel_provider="paddock"`, `-cmodel_providers.paddock={name="OPENAI_BASE_URL",base_url=<url>}`},
			}, {
				when: hasBaseURL | hasKey, overriddenBy: []string{"--oss"},
				flags: []string{`-cmodel_providers.paddock.env_key="OPENAI_API_KEY"`},
			}},
		}},
		loginHosts: []string{"auth.openai.com", "chatgpt.com"},
		passedEnv:  []string{"OPENAI_ORGANIZATION", "OPENAI_PROJECT"},
		settings: []setting{{
			flags: []string{"-ccheck_for_update_on_startup=false", "-cfeatures.daemon_auto_start=false", "-canalytics.enabled=false"},
		}, {
			when:  hasKey,
			flags: []string{"-cfeatures.api_key_model_discovery=false", "-cfeatures.plugins=false"},
		}, {
			// Unlike Codex's flag with the same effect, these settings let the user's own -a and -s override them.
			unless: safeMode,
			flags: []string{
				`-capproval_policy="never"`, `-csandbox_mode="danger-full-access"`,
				`-cprojects={<workspace>={trust_level="trusted"}}`,
			},
		}, {
			when:  safeMode,
			flags: []string{`-capproval_policy="on-request"`, `-csandbox_mode="read-only"`},
			note:  "Codex's own sandbox cannot start in here, so ask for escalated permissions with every command.\n",
		}},
		instructions: codexDir.paths("AGENTS.override.md", "AGENTS.md"),
		promptFile:   ".codex/AGENTS.md",
		skillDir:     ".agents/skills",
		userDirs:     append(codexDir.paths("skills", "prompts", "agents"), sharedDir.paths("skills")...),
		conversations: []string{
			".codex/sessions", ".codex/archived_sessions", ".codex/session_index.jsonl", ".codex/history.jsonl",
			".codex/thread_history_*.sqlite*", ".codex/memories", ".codex/memories_*.sqlite*",
		},
		sharedFiles: []string{".codex/sessions/*/*/*/rollout-*.jsonl", ".codex/memories/*.md"},
	}, {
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
		loginHosts: []string{"models.opencode.ai", "auth.openai.com", "chatgpt.com"},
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
		instructions: append(opencodeDir.paths("AGENTS.md"), claudeDir.paths("CLAUDE.md")...),
		promptFile:   ".config/opencode/AGENTS.md",
		skillDir:     ".config/opencode/skills",
		userDirs: slices.Concat(opencodeDir.paths(opencodeKinds...), opencodeExtra.paths(opencodeKinds...),
			claudeDir.paths("skills"), sharedDir.paths("skills")),
		conversations: []string{".local/share/opencode/storage", ".local/share/opencode/opencode.db*", ".local/state/opencode/prompt-history.jsonl"},
	}, {
		Name: "gemini", Title: "Gemini CLI",
		installCommand: "npm install -g @google/gemini-cli",
		apis: []api{{
			name: "google", host: googleHost, keys: []key{{name: "GEMINI_API_KEY"}},
			urlVar: "GOOGLE_GEMINI_BASE_URL", trimPath: "/v1beta",
		}},
		loginHosts: []string{"oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com"},
		passedEnv:  []string{"GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GENAI_API_VERSION", "GEMINI_API_KEY_AUTH_MECHANISM"},
		settings: []setting{{
			// No browser can be opened inside, and none could call back.
			env: []spec.Var{{Name: "NO_BROWSER", Value: "true"}},
			seeds: []seed{
				{file: ".gemini/settings.json", keyPath: at("privacy", "usageStatisticsEnabled"), value: "false"},
				{file: ".gemini/settings.json", keyPath: at("general", "enableAutoUpdate"), value: "false"},
				{file: ".gemini/settings.json", keyPath: at("general", "enableAutoUpdateNotification"), value: "false"},
			},
		}, {
			when: hasKey,
			seeds: []seed{{
				file: ".gemini/settings.json", keyPath: at("security", "auth", "selectedType"), value: `"gemini-api-key"`,
				conflictNotice: "Gemini CLI is set to a login, whose hosts are closed while GEMINI_API_KEY is set; pick the key with /auth, or unset it",
			}},
		}, {
			unless: safeMode,
			env:    []spec.Var{{Name: "GEMINI_CLI_TRUST_WORKSPACE", Value: "true"}},
		}, {
			unless: safeMode, overriddenBy: []string{"--approval-mode", "--yolo", "-y"},
			flags: []string{"--approval-mode=yolo"},
		}, {
			when: safeMode, overriddenBy: []string{"--approval-mode", "--yolo", "-y"},
			flags: []string{"--approval-mode=default"},
		}},
		flagless:     []string{"extension", "extensions", "gemma", "hook", "hooks", "mcp", "skill", "skills"},
		valueFlags:   []string{"-p", "--prompt", "-i", "--prompt-interactive", "-m", "--model", "-r", "--resume", "-w", "--worktree"},
		instructions: geminiDir.paths("GEMINI.md"),
		promptFile:   ".gemini/GEMINI.md",
		skillDir:     ".gemini/skills",
		userDirs:     append(geminiDir.paths("skills", "commands", "agents"), sharedDir.paths("skills")...),
		conversations: []string{
			".gemini/projects.json", ".gemini/tmp/*/.project_root", ".gemini/tmp/*/chats", ".gemini/tmp/*/logs.json",
			".gemini/tmp/*/checkpoint-*.json", ".gemini/tmp/*/memory",
		},
		sharedFiles: []string{
			".gemini/tmp/<name>/chats/session-*.json", ".gemini/tmp/<name>/chats/session-*.jsonl",
			".gemini/tmp/<name>/checkpoint-*.json", ".gemini/tmp/<name>/memory/*.md",
		},
	}}
}
