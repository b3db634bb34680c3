package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	defaultRefresh = 24 * time.Hour
	minRefresh     = time.Second
)

func (b *builder) layer(name string) *policy.Layer {
	if b.layers[name] == nil {
		b.layers[name] = &policy.Layer{Name: name}
	}
	return b.layers[name]
}

func (b *builder) rule(s Setting) error { return addRule(b.layer(s.Layer), s) }

func addRule(layer *policy.Layer, s Setting) error {
	action, target := policy.Allow, "*"
	if s.Key != modfile.Open {
		target = s.Args[0]
	}
	switch s.Key {
	case modfile.Source:
		if u, err := url.Parse(target); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" {
			return s.fail(fmt.Errorf("%q is not the address of a blocklist", msg.Clip(target)), "write it as https://example.com/list.txt")
		}
		layer.Sources = append(layer.Sources, policy.Source{URL: target, Refresh: defaultRefresh, Origin: s.Pos.String()})
		return nil
	case modfile.Deny:
		action = policy.Deny
	}
	rule, err := policy.ParseRule(action, target)
	if err != nil {
		return s.Pos.Wrap(err)
	}
	rule.Origin = s.Pos.String()
	layer.Rules = append(layer.Rules, rule)
	return nil
}

// PolicyLayer returns the rules of a named policy.
func PolicyLayer(block modfile.Block) (policy.Layer, error) {
	layer, refresh := policy.Layer{Name: "policy " + block.Name}, defaultRefresh
	if block.Name == policy.Default().Name {
		return layer, msg.WithHint(block.Pos.Wrap(errors.New("the policy default is paddock's own")), "give this one another name, and write: use default NAME")
	}
	for _, e := range block.Entries {
		var err error
		switch s := (Setting{Entry: e}); {
		case len(e.Args) != 1 || !slices.Contains([]modfile.Key{modfile.Allow, modfile.Deny, modfile.Source, modfile.Refresh}, e.Key):
			err = s.fail(fmt.Errorf("%s cannot stand in a policy", e), "apply that file again")
		case e.Key != modfile.Refresh:
			err = addRule(&layer, s)
		case !slices.ContainsFunc(block.Entries, func(e modfile.Entry) bool { return e.Key == modfile.Source }):
			err = s.fail(errors.New("there is no source to refresh"), "add a source line, or take this one out")
		default:
			if refresh, err = parseDuration(e.Args[0]); err != nil || refresh < minRefresh {
				err = s.fail(fmt.Errorf("%q is not a duration of a second or more", msg.Clip(e.Args[0])), "write refresh 24h")
			}
		}
		if err != nil {
			return layer, err
		}
	}
	for i := range layer.Sources {
		layer.Sources[i].Refresh = refresh
	}
	return layer, nil
}

// use finds a policy. A project's own are for its own use lines alone, so it cannot stand in for one of the user's.
func (b *builder) use(s Setting) error {
	name := s.Args[0]
	if name == policy.Default().Name {
		b.uses = append(b.uses, policy.Default())
		return nil
	}
	known := []string{policy.Default().Name}
	for _, f := range slices.Backward(b.Config.Files) {
		for _, block := range f.Policies {
			if f.Project && !s.fromProject {
				continue
			} else if known = append(known, block.Name); block.Name == name {
				return b.usePolicy(block)
			}
		}
	}
	stored, err := b.store.Policies().Get(name)
	if err == nil {
		return b.usePolicy(stored.Block)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return s.Pos.Wrap(err)
	}
	next := "write a policy block of that name, or store one with paddock apply -f FILE"
	names, _ := b.store.Policies().Names()
	if near := msg.Nearest(name, append(known, names...)); near != "" {
		next = "did you mean " + near + "? If not, " + next
	}
	return s.fail(fmt.Errorf("there is no policy %s", name), next)
}

func (b *builder) usePolicy(block modfile.Block) error {
	layer, err := PolicyLayer(block)
	b.uses = append(b.uses, layer)
	return err
}

func (b *builder) noNetwork(s Setting) error {
	b.NoNetwork = true
	for _, other := range b.Settings {
		if other.isFlag() && slices.Contains([]modfile.Key{modfile.Allow, modfile.Open, modfile.Secret}, other.Key) {
			return s.fail(fmt.Errorf("it contradicts %s", other.Pos), "leave one of them out")
		}
	}
	return nil
}

// secretsLayer lies just below the layer that names the secrets, so that any deny beside them wins.
func secretsLayer(layer string) string { return "secrets of " + layer }

// stack puts the layers in order.
func (b *builder) stack(agentRules []policy.Rule) {
	if len(b.uses) == 0 {
		b.uses = []policy.Layer{policy.Default()}
	}
	layers := b.uses
	for _, s := range b.Settings {
		for _, name := range []string{secretsLayer(s.Layer), s.Layer} {
			if layer := b.layers[name]; layer != nil {
				layers = append(layers, *layer)
				delete(b.layers, name)
			}
		}
	}
	if b.NoNetwork {
		layers = slices.DeleteFunc(layers, func(l policy.Layer) bool { return l.Name == policy.Default().Name })
		for i := range layers {
			layers[i].Rules = slices.DeleteFunc(layers[i].Rules, func(r policy.Rule) bool { return r.Action == policy.Allow })
			layers[i].Sources = nil
		}
	}
	b.Layers = append([]policy.Layer{{Name: LayerAgent, Rules: agentRules}}, layers...)
}

func (b *builder) push(s Setting) error {
	push, err := policy.ParsePush(s.Args[0], s.Args[1:])
	if err != nil {
		return s.Pos.Wrap(err)
	}
	push.Origin = s.Pos.String()
	b.Pushes = append(b.Pushes, push)
	return nil
}
