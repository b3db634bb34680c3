package settings

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ParseRules reads the words of a command line as those of an allow or deny line in a file.
func ParseRules(action policy.Action, args []string) ([]policy.Rule, error) {
	words := strings.Fields(strings.Join(args, " "))
	if len(words) == 0 {
		return nil, msg.WithHint(errors.New("no rule is given"), "name a host, such as api.example.com")
	}
	for i, word := range words {
		words[i] = modfile.Quote(word)
	}
	file, err := modfile.Parse("", fmt.Appendf(nil, "policy p ( %s %s )", action, strings.Join(words, " ")))
	if err != nil {
		// The position is in no file that the user knows.
		cause := err
		for errors.Unwrap(cause) != nil {
			cause = errors.Unwrap(cause)
		}
		return nil, msg.WithHint(cause, msg.Hint(err))
	}
	var rules []policy.Rule
	for _, e := range file.Policies[0].Entries {
		if e.Key == modfile.Source {
			return nil, msg.WithHint(errors.New("a blocklist is not a rule"), "write deny source URL in paddock.mod, or in a policy")
		}
		rule, err := policy.ParseRule(action, e.Args[0])
		if err != nil {
			return nil, err
		}
		rule.Origin = config.LayerEdits + " " + action.String()
		rules = append(rules, rule)
	}
	return rules, nil
}

func entryOf(rule policy.Rule) modfile.Entry {
	e := modfile.Entry{Key: modfile.Deny, Args: []string{rule.String()}, Pos: modfile.Pos{File: rule.Origin}}
	if rule.Action == policy.Allow {
		e.Key = modfile.Allow
	}
	return e
}

func indexOf(edits []modfile.Entry, rule policy.Rule) int {
	target := []string{rule.String()}
	return slices.IndexFunc(edits, func(e modfile.Entry) bool { return slices.Equal(e.Args, target) })
}

func spell(rule policy.Rule) string { return rule.Action.String() + " " + rule.String() }

// AddRules saves rules for the sandbox, each in place of its opposite. The caller has had any open rule confirmed.
func (m Manager) AddRules(rules []policy.Rule) error {
	c, err := m.load()
	if err != nil {
		return err
	}
	box, err := c.Open(m.Store)
	if err != nil {
		return err
	} else if !c.Exists && m.Request.Sandbox != "" {
		m.say("made the sandbox %s, for %s", box.ID, c.Workspace.Root)
	}
	var done []string
	var events []audit.Event
	err = box.Update(func(r *store.Record) error {
		for _, rule := range rules {
			switch e, i := entryOf(rule), indexOf(r.Rules, rule); {
			case i < 0:
				r.Rules, done = append(r.Rules, e), append(done, "added "+spell(rule))
			case r.Rules[i].Key != e.Key:
				r.Rules[i], done = e, append(done, "added "+spell(rule)+", in place of its opposite")
			default:
				done = append(done, spell(rule)+" is there already")
				continue
			}
			events = append(events, audit.RuleChange(rule.Action.String(), rule.String(), config.LayerEdits))
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.changed(change{&box, events, slices.ContainsFunc(rules, policy.Rule.Open)})
	for _, line := range done {
		m.say("%s: %s", box.ID, line)
	}
	// Of the saved layers the edits are the highest, so only another edit can outrank one.
	edits, err := config.PolicyLayer(modfile.Block{Entries: box.Record.Rules})
	for _, rule := range rules {
		if name, _, _ := strings.Cut(rule.String(), ":"); name == "localhost" && rule.Action == policy.Allow {
			m.say("localhost inside is the sandbox's own, whatever the rules: to reach a port of yours, use --host-port PORT")
		}
		for _, other := range outranking(rule, edits.Rules) {
			m.say("%s still decides where both match; to end that: paddock net remove %s", spell(other), m.arguments(other))
		}
	}
	return err
}

// arguments names a rule and the sandbox, for a command that the user can paste.
func (m Manager) arguments(rule policy.Rule) string {
	if m.Request.Sandbox != "" {
		return "-s " + m.Request.Sandbox + " " + msg.Quote(rule.String())
	}
	return msg.Quote(rule.String())
}

// RemoveRules takes back edits, be they allows or denies. If one of them is no edit, it removes none.
func (m Manager) RemoveRules(ctx context.Context, rules []policy.Rule) error {
	c, err := m.load()
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if indexOf(c.Rules, rule) < 0 {
			return m.notAnEdit(ctx, c, rule)
		}
	}
	box, err := c.Open(m.Store)
	if err != nil {
		return err
	}
	var events []audit.Event
	err = box.Update(func(r *store.Record) error {
		for _, rule := range rules {
			if i := indexOf(r.Rules, rule); i >= 0 {
				events = append(events, audit.RuleChange("remove", rule.String(), config.LayerEdits))
				r.Rules = slices.Delete(r.Rules, i, i+1)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.changed(change{box: &box, events: events})
	for _, e := range events {
		m.say("%s: removed the rule for %s", box.ID, e.Rule)
	}
	return nil
}

func (m Manager) notAnEdit(ctx context.Context, c *config.Config, rule policy.Rule) error {
	layers, err := m.layers(ctx, c)
	if err != nil {
		return err
	}
	target := rule.String()
	for _, layer := range slices.Backward(layers) {
		for _, other := range layer.Rules {
			// The rules of the default policy have ports, which nobody types.
			if other.String() != target && (layer.Name == config.LayerEdits || !strings.HasPrefix(other.String(), target+":")) {
				continue
			}
			from, next := "the policy "+layer.Name, "override it with paddock net "
			if other.Origin != "" {
				from, next = other.Origin+" ("+layer.Name+")", "change it there, or "+next
			}
			if other.Action == policy.Allow {
				next += "deny "
			} else {
				next += "allow "
			}
			return msg.WithHint(fmt.Errorf("%s is not an edit of paddock net: it comes from %s", spell(other), from), next+m.arguments(rule))
		}
	}
	return msg.WithHint(fmt.Errorf("%s has no rule for %s", c.ID, target), "paddock net list shows the rules")
}

// Network is all of a sandbox's rules.
type Network struct {
	Sandbox string `json:"sandbox"`
	// Layers are in order, lowest first.
	Layers []Layer `json:"layers"`
}

// Network returns the rules that a command would get. An agent's own hosts lie below them.
func (m Manager) Network(ctx context.Context) (Network, error) {
	c, err := m.load()
	if err != nil {
		return Network{}, err
	}
	untrusted, err := c.Untrusted()
	if err != nil {
		return Network{}, err
	}
	for _, f := range untrusted {
		m.say("%s is not trusted: nothing starts until you run paddock trust", f.Path)
	}
	layers, err := m.layers(ctx, c)
	n := Network{Sandbox: c.ID.String(), Layers: []Layer{}}
	for _, layer := range layers {
		if len(layer.Rules)+len(layer.Sources) > 0 {
			n.Layers = append(n.Layers, Layer{layer.Name, m.content(layer)})
		}
	}
	return n, err
}

func (m Manager) layers(ctx context.Context, c *config.Config) ([]policy.Layer, error) {
	layers, err := c.RuleLayers()
	for i, layer := range layers {
		if layer.Name == policy.Default().Name {
			layers[i] = m.defaultPolicy(ctx)
		}
	}
	return layers, err
}
