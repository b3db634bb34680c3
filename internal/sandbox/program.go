package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// Describe says what the sandbox allows under the rules of s, for a prompt.
func (l *Live) Describe(s *spec.Spec) string {
	return agent.Describe(s, l.in.Host, l.in.plan.workspace.Mounts[0].Covers)
}

// Describe says the same of a sandbox that would start now.
func (o Options) Describe(ctx context.Context) (string, error) {
	var preview Preview
	if o.Spec.Level != spec.None {
		var err error
		if preview, err = o.Preview(ctx); err != nil {
			return "", err
		}
	}
	return agent.Describe(o.Spec, o.Host, preview.Covers), nil
}

// DefaultWalls lists the walls that are tried when none is named, in order.
func DefaultWalls() []spec.Wall { return candidates(&spec.Spec{}) }

// onAbort calls f if Abort is closed before the result is called.
func (o Options) onAbort(f func()) (spare func()) {
	if o.Abort == nil {
		return func() {}
	}
	spared := make(chan struct{})
	go func() {
		select {
		case <-o.Abort:
			f()
		case <-spared:
		}
	}()
	return func() { close(spared) }
}
