package agent

import (
	"github.com/paddock-sandbox/paddock/internal/agent/login"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// piProfile describes pi, which has no permission prompts, and reads no base URL from its environment.
func piProfile() Profile {
	piDir := configDir{path: ".pi/agent", envVar: "PI_CODING_AGENT_DIR"}
	return Profile{
		Name: "pi", Title: "pi",
		installCommand: "npm install -g @mariozechner/pi-coding-agent",
		apis:           piAPIs(),
		login: loginMethod{
			format: spec.PiLogin, files: piDir.paths("auth.json"), onlyInside: true, perProvider: true, serve: servePi,
			closed: []string{gitHubTokenEndpoint},
		},
		passedEnv: []string{"PI_CACHE_RETENTION", "PI_HARDWARE_CURSOR", "PI_OFFLINE"},
		settings: []setting{{
			env: []spec.Var{{Name: "PI_SKIP_VERSION_CHECK", Value: "1"}, {Name: "PI_TELEMETRY", Value: "0"}},
		}},
		noPrompts:     true,
		SimilarFlags:  []string{"--export"},
		instructions:  piDir.paths("AGENTS.md", "CLAUDE.md"),
		promptFile:    ".pi/agent/AGENTS.md",
		skillDir:      ".pi/agent/skills",
		userDirs:      append(piDir.paths("skills", "prompts", "themes"), sharedDir.paths("skills")...),
		Transcripts:   Transcripts{dir: configPath{piDir, "sessions"}, Pattern: "-<dashed>*/*.jsonl"},
		resume:        []string{"--session", "<id>"},
		conversations: []string{".pi/agent/sessions"},
		sharedFiles:   []string{".pi/agent/sessions/-<dashed>*/*.jsonl"},
	}
}

func piAPIs() []api {
	return []api{
		{host: anthropicHost, keys: []key{{name: "ANTHROPIC_API_KEY"}}},
		{host: openAIHost, keys: []key{{name: "OPENAI_API_KEY"}}},
		{host: googleHost, keys: []key{{name: "GEMINI_API_KEY"}}},
		{host: "api.groq.com", keys: []key{{name: "GROQ_API_KEY"}}},
		{host: "api.deepseek.com", keys: []key{{name: "DEEPSEEK_API_KEY"}}},
		{host: "api.mistral.ai", keys: []key{{name: "MISTRAL_API_KEY"}}},
		{host: "api.x.ai", keys: []key{{name: "XAI_API_KEY"}}},
		{host: "openrouter.ai", keys: []key{{name: "OPENROUTER_API_KEY"}}},
		{host: "opencode.ai", keys: []key{{name: "OPENCODE_API_KEY"}}},
	}
}

// servePi serves the key of one of pi's APIs, in that API's variable. pi names these providers as OpenCode does.
func servePi(c login.Credential) (servedLogin, bool) {
	provider := opencodeHosts()[c.Entry]
	for _, a := range piAPIs() {
		if c.IsKey && a.host == provider {
			return servedLogin{title: c.Entry + " key from pi", api: a.host, secrets: secretFor(a.keys[0].name, a.host)}, true
		}
	}
	return servedLogin{}, false
}
