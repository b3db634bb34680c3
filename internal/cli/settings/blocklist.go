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

// A Blocklist describes a downloadable list of denied host names, and the state of its cached copy.
type Blocklist struct {
	blocklist.Status
	From string `json:"from"`
}

// Summary describes the cached copy in one line.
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

func (m Manager) blocklistStatus(source policy.Source) Blocklist {
	return Blocklist{Status: blocklist.New(m.Host, m.Store.Cache).Status(source), From: source.Origin}
}

// fetchBlocklists downloads each list once, and continues after a failure. It returns the first error, and shows any
// later ones to the user.
func (m Manager) fetchBlocklists(ctx context.Context, sources []policy.Source) (first error) {
	cache := blocklist.New(m.guardedHost(), m.Store.Cache)
	seen := map[string]bool{}
	for _, source := range sources {
		if seen[source.URL] {
			continue
		}
		seen[source.URL] = true
		status, err := cache.Refresh(ctx, source)
		switch {
		case err == nil:
			m.notifyf("%s: %s", status.URL, Blocklist{Status: status}.Summary())
		case first == nil:
			first = err
		default:
			m.notifyf("%v", err)
		}
	}
	return first
}

// Refresh downloads the blocklists of the named policy. With no name, it downloads those of all policies and of the sandbox.
func (m Manager) Refresh(ctx context.Context, name string) (err error) {
	var sources []policy.Source
	if name == "" {
		sources, err = m.allSources()
	} else {
		sources, err = m.sourcesOf(ctx, name)
	}
	if err != nil {
		return err
	}
	if len(sources) == 0 {
		m.notifyf("there is no blocklist to refresh")
		return nil
	}
	// Even if one download fails, running sandboxes must pick up the others.
	defer m.propagate(ruleChange{})
	return m.fetchBlocklists(ctx, sources)
}

// requireTrust fails if the project's settings are not trusted, since those must not make this machine download anything.
func (m Manager) requireTrust() error {
	if !m.hasSandbox() {
		return nil
	}
	c, err := m.loadConfig()
	if err != nil {
		return err
	}
	untrusted, err := c.Untrusted()
	if len(untrusted) > 0 {
		return msg.WithHint(errors.New("the paddock.mod here is not trusted, so nothing is fetched for it"),
			"read it and run paddock trust, or name a stored policy")
	}
	return err
}

// sourcesOf returns the blocklists of one policy. A policy that is written in a config file needs the project to be
// trusted.
func (m Manager) sourcesOf(ctx context.Context, name string) ([]policy.Source, error) {
	p, err := m.Policy(ctx, name)
	if err != nil || p.Kind == Stored || p.Kind == BuiltIn {
		return p.sources, err
	}
	if err := m.requireTrust(); err != nil {
		return nil, err
	}
	return p.sources, nil
}

// allSources returns the blocklists of every policy and of the sandbox's own rules. The list may have duplicates.
func (m Manager) allSources() (sources []policy.Source, err error) {
	if err := m.requireTrust(); err != nil {
		return nil, err
	}
	policies, err := m.customPolicies()
	if err != nil {
		return nil, err
	}
	for _, p := range policies {
		sources = append(sources, p.sources...)
		if p.err != nil {
			m.notifyf("the policy %s is left out: %v", p.Name, p.err)
		}
	}
	if !m.hasSandbox() {
		return sources, nil
	}
	c, err := m.loadConfig()
	if err != nil {
		return nil, err
	}
	layers, err := c.RuleLayers()
	for _, layer := range layers {
		sources = slices.Concat(sources, layer.Sources)
	}
	return sources, err
}
