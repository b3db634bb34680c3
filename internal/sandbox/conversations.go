package sandbox

import (
	"github.com/paddock-sandbox/paddock/internal/agent/history"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// borrow brings the project's conversations for the agent that o starts, or for any that a shell could.
// An agent works without them, so a failure is only a notice.
func (in *instance) borrow(o Options) (notices []string) {
	if o.Agent == nil && !o.Shell {
		return nil
	}
	var patterns []string
	for _, profile := range in.agents {
		if o.Shell || profile.Name == o.Agent.Name {
			patterns = append(patterns, profile.Shared()...)
		}
	}
	if err := history.Borrow(in.Store, in.Box, in.Spec.GitDirs, patterns); err != nil {
		return []string{"warning: " + msg.Escape(err.Error())}
	}
	return nil
}
