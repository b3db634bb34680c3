package sandbox

import (
	"context"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/mirror"
	"github.com/paddock-sandbox/paddock/internal/policy"
)

// rules returns what the gateway asks for its policy.
func (in *instance) rules(ctx context.Context) (func() *policy.Policy, error) {
	return sync.OnceValue(func() *policy.Policy { return in.compile(ctx) }), nil
}

// compile adds the host's package sources to the default policy. Finding them can take
// a moment, so it waits for the first connection.
func (in *instance) compile(ctx context.Context) *policy.Policy {
	layers := slices.Clone(in.Spec.Layers)
	for i, layer := range layers {
		if layer.Name == policy.Default().Name {
			layers[i].Rules = slices.Concat(layer.Rules, mirror.Rules(ctx, in.Host, in.Store.Cache))
		}
	}
	return policy.New(layers...)
}
