package settings

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/blocklist"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Blocklist is a source of denied names, and the state of its saved copy.
type Blocklist struct {
	blocklist.Status
	From string `json:"from"`
}

// Summary describes the saved copy.
func (b Blocklist) Summary() string {
	summary := "not fetched yet"
	if !b.Fetched.IsZero() {
		summary = fmt.Sprintf("%d names, %d lines skipped, fetched %s", b.Names, b.Skipped, b.Fetched.Local().Format(time.DateTime))
	}
	if b.Error != "" {
		summary += "; the last attempt failed: " + b.Error
	}
	return summary
}

func (m Manager) blocklist(source policy.Source) Blocklist {
	return Blocklist{blocklist.New(m.Host, m.Store.Cache).Status(source), source.Origin}
}

// fetch asks for each list once, goes on after a failure, and returns the first.
func (m Manager) fetch(ctx context.Context, sources []policy.Source) (first error) {
	cache, seen := blocklist.New(m.guardedHost(), m.Store.Cache), map[string]bool{}
	for _, source := range sources {
		if seen[source.URL] {
			continue
		}
		seen[source.URL] = true
		switch status, err := cache.Refresh(ctx, source); {
		case err == nil:
			m.say("%s: %s", status.URL, Blocklist{Status: status}.Summary())
		case first == nil:
			first = err
		default:
			m.say("%v", err)
		}
	}
	return first
}

// Refresh fetches the blocklists of a policy now. With no name, it does those of all policies and of the sandbox.
func (m Manager) Refresh(ctx context.Context, name string) error {
	find := m.allSources
	if name != "" {
		find = func() ([]policy.Source, error) { return m.sourcesOf(ctx, name) }
	}
	sources, err := find()
	if err != nil {
		return err
	} else if len(sources) == 0 {
		m.say("there is no blocklist to refresh")
		return nil
	}
	defer m.changed(change{})
	return m.fetch(ctx, sources)
}

// untrusted reports whether the project's settings wait for trust. Until then they cannot have this machine fetch anything.
func (m Manager) untrusted() (bool, error) {
	if !m.inSandbox() {
		return false, nil
	}
	c, err := m.load()
	if err != nil {
		return false, err
	}
	files, err := c.Untrusted()
	return len(files) > 0, err
}

func errUntrusted() error {
	return msg.WithHint(errors.New("the paddock.mod here is not trusted, so nothing is fetched for it"),
		"read it and run paddock trust, or name a stored policy")
}

func (m Manager) sourcesOf(ctx context.Context, name string) ([]policy.Source, error) {
	p, err := m.Policy(ctx, name)
	if err != nil || p.Kind == Stored || p.Kind == BuiltIn {
		return p.sources, err
	}
	if untrusted, err := m.untrusted(); untrusted {
		return nil, errUntrusted()
	} else if err != nil {
		return nil, err
	}
	return p.sources, nil
}

func (m Manager) allSources() (sources []policy.Source, err error) {
	if untrusted, err := m.untrusted(); untrusted {
		return nil, errUntrusted()
	} else if err != nil {
		return nil, err
	}
	policies, err := m.writtenPolicies()
	if err != nil {
		return nil, err
	}
	for _, p := range policies {
		if sources = append(sources, p.sources...); p.err != nil {
			m.say("the policy %s is left out: %v", p.Name, p.err)
		}
	}
	if !m.inSandbox() {
		return sources, nil
	}
	c, err := m.load()
	if err != nil {
		return nil, err
	}
	layers, err := c.RuleLayers()
	for _, layer := range layers {
		sources = slices.Concat(sources, layer.Sources)
	}
	return sources, err
}
