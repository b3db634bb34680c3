package agent

// Conversations returns patterns, relative to the home, for all that the agents record and remember.
// None is for a file of settings, hooks or credentials.
func Conversations() []string {
	patterns := []string{sharedMemory}
	for _, p := range All() {
		patterns = append(patterns, p.conversations...)
	}
	return patterns
}
