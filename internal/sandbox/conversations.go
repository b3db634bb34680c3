package sandbox

import (
	"github.com/paddock-sandbox/paddock/internal/agent/history"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// importConversations copies the project's saved conversations into the sandbox's home, for the agent that opts starts.
// A shell can start any agent, so it gets those of all agents. An agent works without them, so a failure is only a
// notice.
func (in *instance) importConversations(opts Options, argv []string) (notices []string) {
	if opts.Agent == nil && !opts.Shell {
		return nil
	}
	if opts.Agent != nil && !opts.Spec.NoOutsideHistory {
		notices = in.importFromOutside(opts, argv)
	}
	var patterns []string
	for _, profile := range in.agents {
		if opts.Shell || profile.Name == opts.Agent.Name {
			patterns = append(patterns, profile.SharedPatterns()...)
		}
	}
	if err := history.Import(in.Store, in.Box, in.Spec.GitDirs, patterns); err != nil {
		notices = append(notices, "warning: "+msg.Escape(err.Error()))
	}
	return notices
}

// importFromOutside copies the conversations that the user has had in this workspace with no sandbox.
func (in *instance) importFromOutside(o Options, argv []string) (notices []string) {
	o.Host.Untrusted = in.Host.Untrusted
	err := history.ImportOutside(in.Store, in.Box, in.Spec.GitDirs, history.Outside{
		Host: o.Host, Transcripts: o.Agent.Transcripts, Args: argv, Hidden: in.withheld().Hidden,
		Redactor: func() (*secrets.Redactor, error) { return in.newRedactor(o) },
	})
	if err != nil {
		return []string{msg.Escape(err.Error())}
	}
	return nil
}
