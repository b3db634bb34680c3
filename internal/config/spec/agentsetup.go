package spec

// AgentSetup is the user's own set-up of an agent, in the form that a sandbox gets. It holds no credential.
type AgentSetup struct {
	// Agent names the agent, and is empty if the Spec has no set-up.
	Agent string
	Files []AgentFile
	Paths []AgentPath
	// EntryDirs lists the directories inside whose entries are among Paths.
	EntryDirs []string
	// Flags follow those of the agent's profile.
	Flags []string
	// FlagSettings is like an AgentFile's JSON, for the user's own file that Claude Code's --settings names.
	FlagSettings []byte
	// LeftOut has one escaped line for each thing that cannot come along.
	LeftOut []string
}

// An AgentFile is one of the user's settings files.
type AgentFile struct {
	// Name is relative to the home.
	Name string
	// JSON holds the settings, whatever the file's own format, with placeholders for stand-ins. It is nil if the user's
	// file is damaged, in which case the sandbox keeps what it has.
	JSON []byte
}

// An AgentPath is a script, a plugin or a package that the settings name, and that is shown read-only.
type AgentPath struct {
	// Host is a real path.
	Host, Guest string
	// Published marks what was fetched from a marketplace. Its documentation is full of made-up credentials, so it takes
	// more to count as a secret there.
	Published bool
}
