package spec

// An Agent is a coding agent that the user has declared in their own config file. Its paths are relative to the home.
type Agent struct {
	// Name is both the verb and the name of the program.
	Name, Title string
	Keys        []AgentKey
	// Hosts are allowed while the agent runs, and get no key.
	Hosts []string
	// Env names the user's variables that are passed inside.
	Env []string
	// Flags are always passed to the agent, and PromptsOff unless the user asks for its prompts.
	Flags, PromptsOff []string
	// Resume holds the arguments that resume the latest conversation.
	Resume []string
	// Instructions is the file that the agent reads, and Skills is its directory of skills.
	Instructions, Skills string
	// Conversations are kept when the sandbox is destroyed.
	Conversations []string
}

// An AgentKey is a variable that holds a key, and the host that gets it.
type AgentKey struct {
	Variable, Host string
	// URLVariable, if set, names the variable with which the user can send the key to another server.
	URLVariable string
}
