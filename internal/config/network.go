package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/policy"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// layers stacks the rules. The hosts of secrets lie below the flags, so that any --deny beats them.
func layers(flags Flags, needs agent.Needs, secrets []spec.Secret) ([]policy.Layer, error) {
	if flags.NoNetwork && len(flags.Allow)+len(secrets) > 0 {
		return nil, hint.With(errors.New("--no-network contradicts --allow and --secret"), "leave one of them out")
	}
	routes := spec.Secret{}
	for _, route := range needs.Routes {
		routes.Hosts = append(routes.Hosts, route.Name)
	}
	own, err := hostRules(append(slices.Clone(needs.Secrets), routes))
	if err != nil {
		return nil, err
	}
	bound, err := hostRules(secrets)
	if err != nil {
		return nil, err
	}
	given, err := flagRules(flags)
	if err != nil {
		return nil, err
	}
	stack := []policy.Layer{{Name: "agent", Rules: slices.Concat(needs.Rules, own)}}
	if !flags.NoNetwork {
		stack = append(stack, policy.Default())
	}
	return append(stack, policy.Layer{Name: "secrets", Rules: bound}, policy.Layer{Name: "flags", Rules: given}), nil
}

func hostRules(secrets []spec.Secret) ([]policy.Rule, error) {
	var rules []policy.Rule
	for _, secret := range secrets {
		for _, name := range secret.Hosts {
			rule, err := policy.ParseSecretHost(name)
			if err != nil {
				return nil, fmt.Errorf("a host of %s: %w", secret.Name, err)
			}
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

func flagRules(flags Flags) ([]policy.Rule, error) {
	var rules []policy.Rule
	for action, texts := range [][]string{policy.Deny: flags.Deny, policy.Allow: flags.Allow} {
		for _, text := range texts {
			rule, err := policy.ParseRule(policy.Action(action), text)
			if err == nil && rule.Open() {
				err = hint.With(fmt.Errorf("%s amounts to an open network", rule), "allow the hosts that are needed, by name")
			}
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", policy.Action(action), err)
			}
			rules = append(rules, rule)
		}
	}
	return rules, nil
}
