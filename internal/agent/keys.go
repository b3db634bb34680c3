package agent

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func allAPIs(declared []spec.Agent) []api {
	var all []api
	for _, p := range All(declared...) {
		all = append(all, p.allAPIs()...)
	}
	return all
}

// allAPIs returns the agent's own APIs, followed by those of its clouds.
func (p Profile) allAPIs() []api {
	all := slices.Clone(p.apis)
	for _, c := range p.clouds {
		all = append(all, c.api)
	}
	return all
}

// MainKeys lists the variables that can hold a key for the agent's main provider. The usual one comes first.
func (p Profile) MainKeys() []string {
	if len(p.apis) == 0 {
		return nil
	}
	return p.apis[0].variables()
}

// ReadsKey reports whether the agent takes a key from that variable.
func (p Profile) ReadsKey(variable string) bool {
	return slices.ContainsFunc(p.allAPIs(), func(a api) bool { return slices.Contains(a.variables(), variable) })
}

// subscriptionVariable holds the token of a Claude subscription.
const subscriptionVariable = "CLAUDE_CODE_OAUTH_TOKEN"

// VariableFor returns the variable in which to store a value that the user meant for another. The two differ for a
// Claude subscription token, which Anthropic's API does not accept as an API key.
func VariableFor(meant, value string) string {
	if meant == "ANTHROPIC_API_KEY" && strings.HasPrefix(value, "sk-ant-oat") {
		return subscriptionVariable
	}
	return meant
}

// variables lists the variables that can hold a key for a, inside or on the host.
func (a api) variables() []string {
	var names []string
	for _, k := range a.keys {
		names = append(append(names, k.name), k.from...)
	}
	return names
}

// KeyVariables lists the variables from which any agent takes a key.
func KeyVariables(declared ...spec.Agent) []string {
	var names []string
	for _, a := range allAPIs(declared) {
		names = append(names, a.variables()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// URLVariables lists the base URL variables, each of which sends an agent's key to another server.
func URLVariables(declared ...spec.Agent) []string {
	var names []string
	for _, a := range allAPIs(declared) {
		if a.urlVar != "" && !slices.Contains(names, a.urlVar) {
			names = append(names, a.urlVar)
		}
	}
	return names
}

// RedirectsKey reports whether variable is an agent's key, and any of hosts is not that key's provider.
func RedirectsKey(variable string, hosts []string, declared ...spec.Agent) bool {
	apis := allAPIs(declared)
	i := slices.IndexFunc(apis, func(a api) bool { return slices.Contains(a.variables(), variable) })
	// A cloud has no one host.
	if i < 0 || apis[i].host == "" {
		return false
	}
	provider := withPort(apis[i].host)
	// A secret of the project's would lift the limits of the scopes.
	if len(apis[i].scopes) > 0 {
		return true
	}
	return slices.ContainsFunc(hosts, func(name string) bool {
		rule, err := policy.ParseSecretHost(name)
		return err != nil || rule.String() != provider
	})
}

// HostWithEnv returns a copy of h with a Spec's AgentGiven added to its environment. That is the host that a Profile must be
// shown.
func HostWithEnv(h host.Host, given []spec.Var) host.Host {
	h.Environ = slices.Clone(h.Environ)
	for _, v := range given {
		h.Environ = append(h.Environ, v.Name+"="+v.Value)
	}
	return h
}
