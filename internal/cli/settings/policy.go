package settings

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/pkgsources"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Rule is one allow or deny.
type Rule struct {
	Action string `json:"action"`
	Rule   string `json:"rule"`
	// From is a file and its line, or a command. It is empty for paddock's own rules.
	From   string `json:"from"`
	Reason string `json:"reason"`
}

// Content is what a layer or a policy holds.
type Content struct {
	Rules      []Rule      `json:"rules"`
	Blocklists []Blocklist `json:"blocklists"`
}

// A Layer is the rules from one source.
type Layer struct {
	Name string `json:"name"`
	Content
}

// A Policy is a named set of rules.
type Policy struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// From is where it is written, or was when it was applied.
	From string `json:"from"`
	// Problem says why it cannot be used.
	Problem string `json:"problem,omitempty"`
	Content

	sources []policy.Source
	err     error
}

func (m Manager) content(layer policy.Layer) Content {
	c := Content{Rules: []Rule{}, Blocklists: []Blocklist{}}
	for _, r := range layer.Rules {
		c.Rules = append(c.Rules, Rule{r.Action.String(), r.String(), r.Origin, r.Reason})
	}
	for _, source := range layer.Sources {
		c.Blocklists = append(c.Blocklists, m.blocklist(source))
	}
	return c
}

func (m Manager) defaultPolicy(ctx context.Context) policy.Layer {
	layer := policy.Default()
	layer.Rules = append(layer.Rules, pkgsources.Rules(ctx, m.guardedHost(), m.Store.Cache)...)
	return layer
}

// Policies lists the policies. Of two with one name, a use line gets the later, if it may use it.
func (m Manager) Policies(ctx context.Context) ([]Policy, error) {
	written, err := m.writtenPolicies()
	if err != nil {
		return nil, err
	}
	return append([]Policy{m.builtIn(ctx)}, written...), nil
}

func (m Manager) builtIn(ctx context.Context) Policy {
	layer := m.defaultPolicy(ctx)
	return Policy{Name: layer.Name, Kind: BuiltIn, Content: m.content(layer)}
}

func (m Manager) writtenPolicies() ([]Policy, error) {
	files, err := m.files()
	if err != nil {
		return nil, err
	}
	found, err := definitions(m.Store.Policies(), files, policiesOf)
	var all []Policy
	for _, d := range found {
		var layer policy.Layer
		if d.err == nil {
			layer, d.err = config.PolicyLayer(d.Block)
		}
		p := Policy{Name: d.Name, Kind: d.kind, From: d.Pos.String(), Content: m.content(layer), sources: layer.Sources, err: d.err}
		if d.err != nil {
			p.Problem = d.err.Error()
		}
		all = append(all, p)
	}
	return all, err
}

// Policy returns the policy that the name means here.
func (m Manager) Policy(ctx context.Context, name string) (Policy, error) {
	known := []string{policy.Default().Name}
	if name == known[0] {
		return m.builtIn(ctx), nil
	}
	all, err := m.writtenPolicies()
	if err != nil {
		return Policy{}, err
	}
	for i, p := range slices.Backward(all) {
		if known = append(known, p.Name); p.Name != name {
			continue
		}
		for _, other := range all[:i] {
			if other.Name == name {
				m.say("there is also a %s policy %s, from %s", other.Kind, name, other.From)
			}
		}
		return p, p.err
	}
	return Policy{}, unknown("policy", name, known)
}

// DeletePolicy deletes a stored policy. Unless forced, it keeps one that the user's settings need.
func (m Manager) DeletePolicy(name string, force bool) error {
	if err := m.checkStored("policy", name, m.Store.Policies(), policiesOf); err != nil {
		return err
	}
	users, err := m.usersOf(name)
	if err == nil && len(users) > 0 {
		err = msg.WithHint(fmt.Errorf("the policy %s is used by %s", name, strings.Join(users, ", ")), "take out those use lines first, or add --force")
	}
	if err != nil && !force {
		return err
	}
	if err := m.Store.Policies().Delete(name); err != nil {
		return err
	}
	done := "deleted the policy " + name
	if len(users) > 0 {
		done += "; no sandbox that uses it can start: see " + strings.Join(users, ", ")
	}
	m.changed(changeOf("delete", "policy", name))
	m.say("%s", done)
	return nil
}

// usersOf names the stored namespaces, and the lines in the user's file and profiles, that use a policy.
func (m Manager) usersOf(name string) (users []string, err error) {
	uses := func(e modfile.Entry) bool { return e.Key == modfile.Use && slices.Contains(e.Args, name) }
	stored, err := definitions(m.Store.Namespaces(), nil, nil)
	if err != nil {
		return nil, err
	}
	for _, d := range stored {
		if d.err != nil {
			return nil, d.err
		} else if slices.ContainsFunc(d.Entries, uses) {
			users = append(users, "the namespace "+d.Name)
		}
	}
	files, err := m.ownFile()
	entries, _ := os.ReadDir(m.Store.Config) // a read-only home may have no such directory
	for _, entry := range entries {
		if profile, ok := strings.CutPrefix(entry.Name(), config.FileName+"."); ok && modfile.CheckName(profile) == nil {
			// A profile that cannot be read, such as an editor's backup, starts no sandbox.
			if f, err := config.ReadFile(filepath.Join(m.Store.Config, entry.Name())); err == nil {
				files = append(files, f)
			}
		}
	}
	for _, f := range files {
		if slices.ContainsFunc(f.Policies, func(b modfile.Block) bool { return b.Name == name }) {
			continue
		}
		for _, block := range append([]modfile.Block{f.Sandbox}, f.Namespaces...) {
			if i := slices.IndexFunc(block.Entries, uses); i >= 0 {
				users = append(users, block.Entries[i].Pos.String())
			}
		}
	}
	return users, err
}
