package sandbox

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/secret"
)

// access is what a sandbox may reach, and with what. A change makes a new one.
type access struct {
	layers    []policy.Layer
	lists     lists
	noNetwork bool
	secrets   []binding
	routes    []spec.Route
	// name is what a user must give after -s, if any must.
	name string
}

func (a access) equal(b access) bool {
	return a.noNetwork == b.noNetwork && a.name == b.name && slices.Equal(a.secrets, b.secrets) && maps.Equal(a.lists, b.lists) &&
		slices.EqualFunc(a.routes, b.routes, func(a, b spec.Route) bool { return a.Name == b.Name && *a.Upstream == *b.Upstream }) &&
		slices.EqualFunc(a.layers, b.layers, func(a, b policy.Layer) bool {
			return a.Name == b.Name && slices.Equal(a.Rules, b.Rules) && slices.Equal(a.Sources, b.Sources)
		})
}

// added returns old with each of more in the place of the one that is the same, or else at the end.
func added[T any](old, more []T, same func(a, b T) bool) []T {
	all := slices.Clone(old)
	for _, item := range more {
		if i := slices.IndexFunc(all, func(other T) bool { return same(other, item) }); i >= 0 {
			all[i] = item
		} else {
			all = append(all, item)
		}
	}
	return all
}

// withRules returns the present access with the rules of s. It keeps the agents' own hosts.
func (in *instance) withRules(ctx context.Context, s *spec.Spec, atHand func(policy.Source) policy.List) (next access, err error) {
	next = in.access
	next.layers, next.noNetwork = slices.Clone(s.Layers), s.NoNetwork
	ofAgents := func(l policy.Layer) bool { return l.Name == config.LayerAgent }
	if was, is := slices.IndexFunc(in.access.layers, ofAgents), slices.IndexFunc(next.layers, ofAgents); was >= 0 && is >= 0 {
		next.layers[is].Rules = added(in.access.layers[was].Rules, next.layers[is].Rules, func(a, b policy.Rule) bool { return a == b })
	}
	next.lists, err = in.loadLists(ctx, next.layers, atHand)
	return next, err
}

// withUser adds what a user brings.
func (in *instance) withUser(ctx context.Context, a access, o Options) (_ access, err error) {
	a.name = cmp.Or(a.name, o.nameToGive())
	a.routes = added(a.routes, o.Spec.Routes, func(a, b spec.Route) bool { return a.Name == b.Name })
	a.secrets, err = in.bind(ctx, a.secrets, o)
	return a, err
}

// grant puts next in force. It needs the lock.
func (in *instance) grant(next access) error {
	if next.equal(in.access) {
		return nil
	}
	if err := in.gateway.Change(in.gatewayConfig(next)); err != nil {
		return err
	}
	in.access = next
	select {
	case in.changed <- struct{}{}:
	default:
	}
	return nil
}

// Apply gives the running sandbox the rules of a later user's Spec in place of its own, and adds that user's secrets,
// routes and agent's hosts to those that it has. What the rules now forbid is cut. It calls alongside when nothing
// else can fail any more. After an error, of either, nothing has changed.
func (l *Live) Apply(ctx context.Context, o Options, alongside func() error) error {
	in := l.in
	in.changing.Lock()
	defer in.changing.Unlock()
	brief, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	next, err := in.withRules(brief, o.Spec, func(s policy.Source) policy.List {
		if list := in.access.lists[s]; list != nil {
			return list
		}
		return in.blocklists().Saved(s)
	})
	if err != nil {
		return err
	}
	if next, err = in.withUser(ctx, next, o); err != nil {
		return err
	}
	if _, err := secret.NewSet(in.secrets(next.secrets)); err != nil {
		return err
	}
	if err := alongside(); err != nil {
		return err
	}
	return in.grant(next)
}

// ApplyRules gives the running sandbox the rules of s in place of its own, with the blocklists as they are saved now.
// It keeps the agents' own hosts, and cuts what the rules now forbid. After an error nothing has changed.
func (l *Live) ApplyRules(ctx context.Context, s *spec.Spec) error {
	in := l.in
	in.changing.Lock()
	defer in.changing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	next, err := in.withRules(ctx, s, func(s policy.Source) policy.List {
		return cmp.Or(in.blocklists().Saved(s), in.access.lists[s])
	})
	if err != nil {
		return err
	}
	return in.grant(next)
}

// Report returns what the user has not been told yet: refusals, and what the gate did.
func (l *Live) Report() []string {
	reports := slices.Concat(l.in.copies.takeNotes(), l.in.gate.Report(), l.in.reportBeside())
	if summary := l.in.gateway.Summary(); summary != "" {
		return append([]string{summary}, reports...)
	}
	return reports
}
