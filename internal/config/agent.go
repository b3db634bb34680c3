package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// DefaultAgent returns the agent that bare `paddock` starts.
func (c *Config) DefaultAgent() (agent.Profile, error) {
	s, ok := c.last(modfile.DefaultAgent)
	if !ok || len(s.Args) == 0 {
		return agent.Default(c.host), nil
	}
	if profile, ok := agent.Lookup(strings.ToLower(s.Args[0])); ok {
		return profile, nil
	}
	var names []string
	for _, profile := range agent.All() {
		names = append(names, profile.Name)
	}
	return agent.Profile{}, s.fail(fmt.Errorf("there is no agent %q", msg.Clip(s.Args[0])), "choose one of "+strings.Join(names, ", "))
}

func (b *builder) defaultAgent(Setting) error {
	_, err := b.DefaultAgent()
	return err
}

func (b *builder) prose(s Setting) error {
	content := s.content
	if !s.pulls() {
		content = s.Args[0]
	} else if content == "" && !b.Looking { // a stored namespace's file is read at each start
		var err error
		if content, err = b.readPulled(s); err != nil {
			return err
		}
	}
	if s.Key == modfile.Instructions {
		b.Instructions = append(b.Instructions, content)
	} else {
		b.AgentMemory = append(b.AgentMemory, content)
	}
	return nil
}

// addAgent adds the agent's program, keys and hosts.
func (b *builder) addAgent() error {
	keys, err := b.store.Keys()
	if err != nil {
		return err
	}
	for _, name := range agent.KeyVariables() {
		commanded := slices.ContainsFunc(b.Secrets, func(s spec.Secret) bool { return s.Name == name && s.Command != "" })
		if b.host.Getenv(name) == "" && (commanded || keys[name] != "") {
			b.AgentGiven = append(b.AgentGiven, spec.Var{Name: name, Value: "elsewhere"})
		}
	}
	needs, err := b.Agent.In(&b.Spec).Needs(agent.Given(b.host, b.AgentGiven))
	if err != nil {
		return err
	}
	b.Programs, b.Routes, b.AgentEnv, b.notices = []string{needs.Program}, needs.Routes, needs.Env, append(b.notices, needs.Notices...)
	var hosts []string
	for _, route := range needs.Routes {
		hosts = append(hosts, route.Name)
	}
	for _, secret := range needs.Secrets {
		if i := slices.IndexFunc(b.Secrets, func(s spec.Secret) bool { return s.Name == secret.From }); i >= 0 {
			secret.Command = b.Secrets[i].Command
		}
		b.addSecret(secret)
		hosts = append(hosts, secret.Hosts...)
	}
	for _, name := range hosts {
		rule, err := policy.ParseSecretHost(name)
		if err != nil {
			return fmt.Errorf("a host of %s: %w", b.Agent.Title, err)
		}
		needs.Rules = append(needs.Rules, rule)
	}
	b.stack(needs.Rules)
	return nil
}
