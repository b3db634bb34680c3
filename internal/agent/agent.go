// Package agent knows how to start each coding agent in a sandbox.
//
// An agent is a row of the table in profiles.go. Profile.Needs says what it adds to a Spec, and
// Furnish and Command turn the finished Spec into mounts and a command. None knows one agent from another.
package agent

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Profile describes one agent.
type Profile struct {
	Name  string // the verb, and the program
	Title string

	install string
	// inImage says that the program is looked for inside.
	inImage bool
	apis    []api
	// login lists the hosts that logging in, and then using that login, needs. They are allowed only without a key.
	login []string
	// passed names the host's variables that hold harmless settings.
	passed   []string
	settings []setting

	// The flags of the settings go before the user's arguments, except that they follow
	// a subcommand in flagsAfter, and a subcommand in flagless gets none.
	flagsAfter, flagless []string
	// valued lists the flags that take the next word, where it might look like a subcommand.
	valued []string

	// instructions lists where the user's own may be. The first that exists is joined
	// with the sandbox's prompt and shown at promptFile, which is relative to the home.
	instructions []place
	promptFile   string
	// memoryFile, relative to the home, is what the agent reads by itself as its memory of the
	// workspace, as a Filing spells it. One with no such file is told of sharedMemory.
	memoryFile string
	// conversations has patterns, relative to the home, for what outlasts the sandbox.
	conversations []string
	// shared has patterns for those of them that stand alone, so that another sandbox can use a copy. See Filing.
	shared []string
	// skillDir, relative to the home, gets the sandbox's skill.
	skillDir string
	// brought lists the user's directories of skills, commands and subagents.
	brought []place
}

// All returns every agent, in order of preference.
func All() []Profile { return profiles() }

// Lookup finds an agent by its name.
func Lookup(name string) (Profile, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(p Profile) bool { return p.Name == name }); i >= 0 {
		return all[i], true
	}
	return Profile{}, false
}

// Default returns the first agent that is installed, or else the first of all.
func Default(h host.Host) Profile {
	all := All()
	for _, p := range all {
		if _, err := h.LookPath(p.Name); err == nil {
			return p
		}
	}
	return all[0]
}

// Needs is what an agent adds to a Spec. The caller allows the hosts of the secrets and the names of the routes.
type Needs struct {
	Program string        // a host path, as found on PATH
	Rules   []policy.Rule // the lowest layer
	Secrets []spec.Secret
	Routes  []spec.Route
	Env     []spec.Var
	Notices []string
}

// Needs reads the user's environment for the agent's keys, base URLs and settings.
// If the agent is not installed, the error wraps exec.ErrNotFound.
func (p Profile) Needs(h host.Host) (Needs, error) {
	program, err := p.program(h)
	if err != nil {
		return Needs{}, err
	}
	endpoints, err := p.endpoints(h)
	if err != nil {
		return Needs{}, err
	}
	n := Needs{Program: program}
	for _, e := range endpoints {
		if err := n.add(e); err != nil {
			return Needs{}, err
		}
	}
	if len(n.Secrets) == 0 {
		if err := n.allowLogin(p); err != nil {
			return Needs{}, err
		}
	}
	for _, name := range p.passed {
		if value := h.Getenv(name); value != "" {
			n.Env = append(n.Env, spec.Var{Name: name, Value: value})
		}
	}
	return n, nil
}

// In returns the profile for a sandbox. An image may have an agent that the host lacks.
func (p Profile) In(s *spec.Spec) Profile {
	p.inImage = s.OnImage()
	return p
}

// NotInImage explains why an agent did not start on an image.
func (p Profile) NotInImage(cause error) error {
	return msg.WithHint(fmt.Errorf("the image has no %s that runs, and none could be taken from this machine: %w", p.Title, cause),
		"use the image of paddock image build, or install it inside with: "+p.install)
}

func (p Profile) program(h host.Host) (string, error) {
	if p.inImage {
		return p.Name, nil
	}
	path, err := h.LookPath(p.Name)
	if err != nil {
		return "", msg.WithHint(missingError{p}, "install it with: "+p.install)
	}
	return path, nil
}

type missingError struct{ Profile }

func (e missingError) Error() string {
	return fmt.Sprintf("%s is not installed: there is no %s on PATH, outside the sandbox's reach", e.Title, e.Name)
}

func (missingError) Unwrap() error { return exec.ErrNotFound }

func (n *Needs) add(e endpoint) error {
	n.Secrets = append(n.Secrets, e.secrets...)
	if e.url == "" {
		return nil
	}
	if e.stripped {
		n.Notices = append(n.Notices, "the user name, password and query of "+e.urlVar+" are left out, since the agent could read them")
	}
	if !e.urlBySetting {
		n.Env = append(n.Env, spec.Var{Name: e.urlVar, Value: e.url})
	}
	if e.route != nil {
		n.Routes = append(n.Routes, *e.route)
		return nil
	}
	// A server that the user named may be on their own network.
	return n.allow(e.reached, e.reached != e.host)
}

func (n *Needs) allowLogin(p Profile) error {
	hosts := slices.Clone(p.login)
	// A login goes through the provider's own host, whatever the base URL.
	for _, a := range p.apis {
		hosts = append(hosts, a.host)
	}
	for _, name := range hosts {
		if err := n.allow(name, false); err != nil {
			return err
		}
	}
	var keys []string
	for _, k := range p.apis[0].keys {
		keys = append(keys, k.name)
	}
	n.Notices = append(n.Notices, fmt.Sprintf(
		"%s has no key: a login made inside lives in the sandbox's home, where the agent can read it; to keep the credential outside, set %s, or run paddock auth set %s",
		p.Title, strings.Join(keys, " or "), p.Name))
	return nil
}

func (n *Needs) allow(target string, private bool) error {
	rule, err := policy.ParseRule(policy.Allow, withPort(target))
	if err != nil {
		return err
	}
	rule.Private = private
	n.Rules = append(n.Rules, rule)
	return nil
}
