package agent

// profiles is the table of agents, in order of preference. To add an agent, write its Profile in a file of its own and
// list it here: the Profile type explains each field. It is a function so that it costs nothing at start-up.
func profiles() []Profile {
	return []Profile{claudeProfile(), codexProfile(), opencodeProfile(), geminiProfile(), piProfile(), copilotProfile()}
}

// These hosts serve more than one agent.
const (
	anthropicHost = "api.anthropic.com"
	openAIHost    = "api.openai.com"
	googleHost    = "generativelanguage.googleapis.com"
)

// These directories are read by more than one agent.
var (
	claudeDir = configDir{path: ".claude", envVar: "CLAUDE_CONFIG_DIR"}
	sharedDir = configDir{path: ".agents"}
)

// at returns its arguments as a slice, to keep the profiles short. It says where in a JSON settings file a [seed] puts
// its value: at("a", "b") is the field b of the object in the field a.
func at(names ...string) []string { return names }
