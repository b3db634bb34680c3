package sandbox

import (
	"context"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/blocklist"
	"github.com/paddock-sandbox/paddock/internal/mirror"
	"github.com/paddock-sandbox/paddock/internal/policy"
)

// rules returns what the gateway asks for its policy.
func (in *instance) rules(ctx context.Context) (func() *policy.Policy, error) {
	return in.Policy(ctx, in.Spec.Layers)
}

// Policy turns layers into the policy that the sandbox enforces. Each call reads the blocklists as they are
// saved then, and fetches those that are due. Finding the host's package sources for the default policy
// can take a moment, so that waits until the result is first called.
func (o Options) Policy(ctx context.Context, layers []policy.Layer) (func() *policy.Policy, error) {
	h := o.Host
	h.Untrusted = append(o.Spec.Writable(), o.Store.State)
	layers = slices.Clone(layers)
	for i, layer := range layers {
		layers[i].Lists = nil
		for _, source := range layer.Sources {
			list, notice, err := blocklist.New(h, o.Store.Cache).Load(ctx, source)
			if err != nil {
				return nil, err
			} else if notice != "" {
				o.Notify(notice)
			}
			layers[i].Lists = append(layers[i].Lists, list)
		}
	}
	return sync.OnceValue(func() *policy.Policy {
		for i, layer := range layers {
			if layer.Name == policy.Default().Name {
				layers[i].Rules = slices.Concat(layer.Rules, mirror.Rules(ctx, h, o.Store.Cache))
			}
		}
		return policy.New(layers...)
	}), nil
}
