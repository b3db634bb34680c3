package agent

import (
	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// geminiProfile describes Gemini CLI.
func geminiProfile() Profile {
	geminiDir := configDir{path: ".gemini", envVar: "GEMINI_CLI_HOME", envSubdir: ".gemini"}
	return Profile{
		Name: "gemini", Title: "Gemini CLI",
		installCommand: "npm install -g @google/gemini-cli",
		apis: []api{{
			name: "google", host: googleHost, keys: []key{{name: "GEMINI_API_KEY"}},
			urlVar: "GOOGLE_GEMINI_BASE_URL", trimPath: "/v1beta",
		}},
		clouds: geminiClouds(geminiDir), login: geminiLogin(geminiDir),
		passedEnv: []string{"GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT", "GOOGLE_GENAI_API_VERSION", "GEMINI_API_KEY_AUTH_MECHANISM"},
		settings: []setting{{
			// No browser can be opened inside, and none could call back. Nor can Gemini CLI's own sandbox start.
			env: []spec.Var{{Name: "NO_BROWSER", Value: "true"}, {Name: "GEMINI_SANDBOX", Value: "false"}},
			seeds: []seed{
				{file: ".gemini/settings.json", keyPath: at("privacy", "usageStatisticsEnabled"), value: "false"},
				{file: ".gemini/settings.json", keyPath: at("general", "enableAutoUpdate"), value: "false"},
				{file: ".gemini/settings.json", keyPath: at("general", "enableAutoUpdateNotification"), value: "false"},
			},
		}, {
			when:  hasKey,
			seeds: []seed{{file: ".gemini/settings.json", keyPath: at("security", "auth", "selectedType"), value: `"gemini-api-key"`, mode: replaceAny}},
		}, {
			when:  hasLogin,
			seeds: []seed{{file: ".gemini/settings.json", keyPath: at("security", "auth", "selectedType"), value: `"oauth-personal"`, mode: replaceAny}},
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
		SimilarFlags: []string{"--allowed-mcp-server-names", "--allowed-tools", "--sandbox", "-s"},
		instructions: geminiDir.paths("GEMINI.md"),
		promptFile:   ".gemini/GEMINI.md",
		skillDir:     ".gemini/skills",
		userDirs:     append(geminiDir.paths("skills", "commands", "agents"), sharedDir.paths("skills")...),
		Transcripts: Transcripts{
			dir: configPath{geminiDir, "tmp"}, Pattern: "<name>/chats/session-*.json*", Memory: "<name>/memory/*.md", OwnerFile: ".project_root",
		},
		resume:    []string{"--resume", "<id>"},
		userSetup: usersetup.Gemini,
		conversations: []string{
			".gemini/projects.json", ".gemini/tmp/*/.project_root", ".gemini/tmp/*/chats", ".gemini/tmp/*/logs.json",
			".gemini/tmp/*/checkpoint-*.json", ".gemini/tmp/*/memory",
		},
		sharedFiles: []string{
			".gemini/tmp/<name>/chats/session-*.json", ".gemini/tmp/<name>/chats/session-*.jsonl",
			".gemini/tmp/<name>/checkpoint-*.json", ".gemini/tmp/<name>/memory/*.md",
		},
	}
}
