package agent

import (
	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// claudeProfile describes Claude Code.
func claudeProfile() Profile {
	return Profile{
		Name: "claude", Title: "Claude Code",
		installCommand: "npm install -g @anthropic-ai/claude-code",
		apis: []api{{
			name: "anthropic", host: anthropicHost,
			keys:   []key{{name: "ANTHROPIC_API_KEY"}, {name: "CLAUDE_CODE_OAUTH_TOKEN"}, {name: "ANTHROPIC_AUTH_TOKEN"}},
			urlVar: "ANTHROPIC_BASE_URL", trimPath: "/v1",
			settings: []setting{{when: hasKey, seeds: []seed{
				{file: ".claude.json", keyPath: at("customApiKeyResponses", "approved"), value: "<key-tail>", mode: addToList},
			}}},
		}},
		clouds: claudeClouds(), login: claudeLogin(),
		passedEnv: []string{
			"ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
			"ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_BETAS", "CLAUDE_CODE_SUBAGENT_MODEL", "CLAUDE_CODE_EFFORT_LEVEL",
			"CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "MAX_THINKING_TOKENS",
			"MAX_MCP_OUTPUT_TOKENS", "MCP_TIMEOUT", "API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_TIMEOUT_MS",
			"BASH_MAX_OUTPUT_LENGTH", "DISABLE_PROMPT_CACHING",
		},
		settings: []setting{{
			// The first-run dialogs end in a login, which cannot be made inside.
			seeds: []seed{{file: ".claude.json", keyPath: at("hasCompletedOnboarding"), value: "true", mode: replaceFalse}},
		}, {
			// Without IS_SANDBOX, Claude Code does not let root skip the permission prompts.
			env: []spec.Var{{Name: "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", Value: "1"}, {Name: "IS_SANDBOX", Value: "1"}},
		}, {
			// Claude Code's own sandbox cannot start inside. It would also ask downloads.claude.ai for a marketplace at each start.
			flags:     []string{"--settings={}"},
			overrides: []seed{{keyPath: at("sandbox", "enabled"), value: "false", mode: replaceAny}},
			env:       []spec.Var{{Name: "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", Value: "1"}},
		}, {
			// WebFetch would first ask api.anthropic.com, which is closed.
			when:      hasBaseURL,
			overrides: []seed{{keyPath: at("skipWebFetchPreflight"), value: "true"}},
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
		flagsAfter: []string{"agents"},
		valueFlags: []string{"-p", "--print", "-n", "--name", "-r", "--resume", "-w", "--worktree", "--agent"},
		SimilarFlags: []string{
			"--allow-dangerously-skip-permissions", "--allowed-tools", "--allowedTools", "--bare", "--environment", "--ide",
			"--name", "--safe-mode",
		},
		instructions: claudeDir.paths("CLAUDE.md"),
		promptFile:   ".claude/CLAUDE.md",
		memoryFile:   ".claude/projects/<checkout>/memory/MEMORY.md",
		skillDir:     ".claude/skills",
		userDirs:     claudeDir.paths("skills", "commands", "agents", "rules", "output-styles"),
		Transcripts: Transcripts{
			dir: configPath{claudeDir, "projects"}, Pattern: "<slug>*/*.jsonl", Memory: "<checkout>/memory/*.md",
			Attachments: []string{"<id>/subagents/*.jsonl", "<id>/tool-results/*.txt"},
		},
		resume:        []string{"--resume", "<id>"},
		userSetup:     usersetup.Claude,
		conversations: []string{".claude/projects", ".claude/history.jsonl", ".claude/file-history", ".claude/plans", ".claude/agent-memory"},
		sharedFiles: []string{
			".claude/projects/<slug>*/*.jsonl", ".claude/projects/<slug>*/*/subagents/*.jsonl", ".claude/projects/<slug>*/*/tool-results/*.txt",
			".claude/projects/<checkout>/memory/*.md", ".claude/plans/*.md", ".claude/agent-memory/*/*.md",
		},
	}
}
