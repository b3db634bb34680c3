package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/blocklist"
	"github.com/paddock-sandbox/paddock/internal/network/pkgsources"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// listPatience bounds the fetching of a list with no saved copy, for which a sandbox's other users may be waiting.
	listPatience = 3 * time.Second
	// listCheck is the longest time between two looks at the lists' ages. A timer stands still while the machine sleeps.
	listCheck = time.Minute
)

// lists holds the blocklists that some layers name.
type lists map[policy.Source]policy.List

// Policy turns layers into the policy that the sandbox enforces. Each call reads the blocklists as they are
// saved then, and fetches those that are due.
func (o Options) Policy(ctx context.Context, layers []policy.Layer) (func() *policy.Policy, error) {
	loaded, err := o.loadLists(ctx, layers, func(policy.Source) policy.List { return nil })
	if err != nil {
		return nil, err
	}
	return compose(layers, loaded, o.mirrors(ctx)), nil
}

func (o Options) guardedHost() host.Host {
	h := o.Host
	h.Untrusted = append(o.Spec.Writable(), o.Store.State)
	return h
}

func (o Options) blocklists() blocklist.Cache { return blocklist.New(o.guardedHost(), o.Store.Cache) }

// mirrors returns what finds the host's package sources, once. That can take a moment.
func (o Options) mirrors(ctx context.Context) func() []policy.Rule {
	return sync.OnceValue(func() []policy.Rule { return pkgsources.Rules(ctx, o.guardedHost(), o.Store.Cache) })
}

// loadLists loads those that are not at hand.
func (o Options) loadLists(ctx context.Context, layers []policy.Layer, atHand func(policy.Source) policy.List) (lists, error) {
	loaded := lists{}
	for _, layer := range layers {
		for _, source := range layer.Sources {
			if loaded[source] = atHand(source); loaded[source] != nil {
				continue
			}
			list, notice, err := o.blocklists().Load(ctx, source)
			if err != nil {
				return nil, err
			} else if notice != "" {
				o.Notify(notice)
			}
			loaded[source] = list
		}
	}
	return loaded, nil
}

// compose does no work until the result is first called.
func compose(layers []policy.Layer, loaded lists, mirrors func() []policy.Rule) func() *policy.Policy {
	return sync.OnceValue(func() *policy.Policy {
		layers := slices.Clone(layers)
		for i, layer := range layers {
			layers[i].Lists = nil
			for _, source := range layer.Sources {
				layers[i].Lists = append(layers[i].Lists, loaded[source])
			}
			if layer.Name == policy.Default().Name {
				layers[i].Rules = slices.Concat(layer.Rules, mirrors())
			}
		}
		return policy.New(layers...)
	})
}

// keepListsFresh fetches each list when it is due, and takes up one that another paddock has fetched, until ctx ends.
func (in *instance) keepListsFresh(ctx context.Context) {
	cache := in.blocklists()
	seen, told := map[policy.Source]time.Time{}, map[policy.Source]string{}
	for {
		in.changing.Lock()
		held := in.access.lists
		in.changing.Unlock()
		var due <-chan time.Time
		wait := listCheck
		for source := range held {
			if at := cache.Fetched(source); !at.Equal(seen[source]) || time.Since(at).Abs() >= source.Refresh {
				_, notice, err := cache.Load(ctx, source)
				if ctx.Err() != nil {
					return
				} else if err != nil {
					notice = msg.Escape(err.Error())
				}
				if notice != "" && notice != told[source] {
					in.Notify(notice)
				}
				seen[source], told[source] = cache.Fetched(source), notice
				in.takeUpList(source)
			}
			if left := time.Until(seen[source].Add(source.Refresh)); left > 0 {
				wait = min(wait, left)
			}
			wait = min(wait, source.Refresh)
		}
		if len(held) > 0 {
			due = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-in.changed:
		}
	}
}

// takeUpList reads the saved copy under the lock, so that it cannot replace a newer one.
func (in *instance) takeUpList(source policy.Source) {
	in.changing.Lock()
	defer in.changing.Unlock()
	next := in.access
	if list := in.blocklists().Saved(source); list != nil && next.lists[source] != nil {
		next.lists = maps.Clone(next.lists)
		next.lists[source] = list
		_ = in.grant(next) // all that can fail has passed before
	}
}
