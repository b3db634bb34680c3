package sandbox

import (
	"github.com/paddock-sandbox/paddock/internal/agent/history"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// importConversations copies the project's saved conversations into the sandbox's home, for the agent that o starts. A
// shell can start any agent, so it gets those of all agents. An agent works without them, so a failure is only a
// notice.
func (in *instance) importConversations(o Options) (notices []string) {
	if o.Agent == nil && !o.Shell {
		return nil
	}
	var patterns []string
	for _, profile := range in.agents {
		if o.Shell || profile.Name == o.Agent.Name {
			patterns = append(patterns, profile.SharedPatterns()...)
		}
	}
	if err := history.Import(in.Store, in.Box, in.Spec.GitDirs, patterns); err != nil {
		return []string{"warning: " + msg.Escape(err.Error())}
	}
	return nil
}
