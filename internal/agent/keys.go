package agent

import (
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func apis() []api {
	var all []api
	for _, p := range All() {
		all = append(all, p.apis...)
	}
	return all
}

func (a api) variables() []string {
	var names []string
	for _, k := range a.keys {
		names = append(append(names, k.name), k.from...)
	}
	return names
}

// KeyVariables lists the variables from which any agent takes a key.
func KeyVariables() []string {
	var names []string
	for _, a := range apis() {
		names = append(names, a.variables()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// URLVariables lists the variables that move an agent's key to another server.
func URLVariables() []string {
	var names []string
	for _, a := range apis() {
		if a.urlVar != "" && !slices.Contains(names, a.urlVar) {
			names = append(names, a.urlVar)
		}
	}
	return names
}

// MovesKey reports whether the variable is an agent's key, and one of hosts is not its provider's.
func MovesKey(variable string, hosts []string) bool {
	i := slices.IndexFunc(apis(), func(a api) bool { return slices.Contains(a.variables(), variable) })
	return i >= 0 && slices.ContainsFunc(hosts, func(name string) bool {
		rule, err := policy.ParseSecretHost(name)
		return err != nil || rule.String() != withPort(apis()[i].host)
	})
}

// Given returns h as an agent's profile is to see it, with a Spec's AgentGiven laid over its environment.
func Given(h host.Host, given []spec.Var) host.Host {
	h.Environ = slices.Clone(h.Environ)
	for _, v := range given {
		h.Environ = append(h.Environ, v.Name+"="+v.Value)
	}
	return h
}
