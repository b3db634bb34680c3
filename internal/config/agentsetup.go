package config

import (
	"cmp"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/agent/usersetup"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// readUserSetup reads the user's own settings of the agent.
func (b *builder) readUserSetup() usersetup.Setup {
	return b.Agent.ForSpec(&b.Spec).UserSetup(b.host, &b.Spec, b.Args)
}

// giveRouting shows the agent's profile the routing and the keys of the user's settings. As in the agents themselves,
// they win over the environment. What paddock's own settings say wins over both.
func (b *builder) giveRouting(setup usersetup.Setup, stored map[string]string) {
	for _, v := range setup.Given {
		if !b.userGave(v.Name) {
			b.AgentGiven = append(b.AgentGiven, v)
		}
	}
	for _, key := range setup.Keys {
		v := spec.Var{Name: key.Variable}
		if key.Command != "" || b.keyValue(key, stored) != "" {
			v.Value = agent.KeyElsewhere
		}
		b.AgentGiven = append(b.AgentGiven, v)
	}
}

// userGave reports whether an env setting or an --env flag gives a variable a value.
func (b *builder) userGave(name string) bool {
	return slices.ContainsFunc(b.Effective(), func(s Setting) bool {
		return s.Key == modfile.Env && len(s.Args) > 1 && s.Args[0] == name
	})
}

func (b *builder) keyValue(key usersetup.Key, stored map[string]string) string {
	return cmp.Or(key.Value, b.host.Getenv(key.From), stored[key.From])
}

// addUserSetup makes the agent's keys take their values from where the user's settings say, and adds all else that
// those settings need.
func (b *builder) addUserSetup(needs *agent.Requirements, setup usersetup.Setup, stored map[string]string) error {
	for i := range needs.Secrets {
		secret := &needs.Secrets[i]
		for _, key := range setup.Keys {
			value := b.keyValue(key, stored)
			switch {
			case key.Variable != secret.From:
			case key.Command != "":
				secret.Command = key.Command
			case value != "":
				secret.Lookup = func() string { return value }
			}
		}
	}
	b.AgentSetup = setup.AgentSetup
	return b.Agent.ForSpec(&b.Spec).AddSetup(needs, agent.HostWithEnv(b.host, b.AgentGiven), setup)
}

// findInUserSetup makes secret take its value from the user's settings of the agent, and reports whether they have it.
func (b *builder) findInUserSetup(secret *spec.Secret) bool {
	if b.Agent == nil {
		return false
	}
	value := b.readUserSetup().Unbound[secret.Name]
	if value != "" {
		secret.Lookup = func() string { return value }
	}
	return value != ""
}
