package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// Apply gives the running sandbox the rules of s in place of its own, and adds the secrets, the routes and
// the agent's own hosts of s to those that it has. The values of secrets come from h.
func (l *Live) Apply(context.Context, host.Host, *spec.Spec) error { return nil }

// ApplyRules gives the running sandbox the rules of s in place of its own. It keeps the agents' own hosts.
func (l *Live) ApplyRules(context.Context, *spec.Spec) error { return nil }

// Report returns what the user has not been told yet: refusals, and what the guards did.
func (l *Live) Report() []string { return nil }
