package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// Describe says what the sandbox allows under the rules of s, for a prompt.
func (l *Live) Describe(s *spec.Spec) string {
	return agent.Describe(s, l.in.Host, l.in.withheld())
}

// Describe says the same of a sandbox that would start now, but for which files are kept out.
func (o Options) Describe(ctx context.Context) (string, error) {
	if o.Spec.Level != spec.None {
		if _, err := o.Preview(ctx); err != nil {
			return "", err
		}
	}
	return agent.Describe(o.Spec, o.Host, agent.Withheld{}), nil
}

// DefaultWalls lists the walls that are tried when none is named, in order.
func DefaultWalls() []spec.Wall { return candidates(&spec.Spec{}) }
