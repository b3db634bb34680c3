package spec

// A Login is a credential that an agent keeps on the user's machine, and from which a Secret takes its value.
type Login struct {
	Store LoginStore
	// Entry tells the credential from the others in the store.
	Entry string
}

// A LoginStore is a file or a keychain item in which an agent keeps credentials.
type LoginStore struct {
	Format LoginFormat
	// File is a real path. It is empty for an item in macOS's keychain, which Service and Account name.
	File             string
	Service, Account string
	// LockDir is the real path of the directory in which the agent keeps its locks, if it has any.
	LockDir string
}

func (s LoginStore) String() string {
	if s.Service != "" {
		return "the keychain item " + s.Service
	}
	return s.File
}

// A LoginFormat names the agent whose format a LoginStore has.
type LoginFormat string

// The formats.
const (
	ClaudeLogin   LoginFormat = "claude"
	CodexLogin    LoginFormat = "codex"
	OpenCodeLogin LoginFormat = "opencode"
	GeminiLogin   LoginFormat = "gemini"
	PiLogin       LoginFormat = "pi"
	CopilotLogin  LoginFormat = "copilot"
)
