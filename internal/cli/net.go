package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

func netCommand() *cobra.Command {
	cmd := family("net", "Allow or deny hosts for this sandbox, and list its rules",
		netAddCommand(policy.Allow, "Let this sandbox reach hosts, from now on"),
		netAddCommand(policy.Deny, "Keep this sandbox from hosts, from now on"),
		netRemoveCommand(), netListCommand())
	cmd.Example = `  paddock net allow docs.example.com '*.cdn.example.com' db.example.com:5432
  paddock net allow 'api.example.com/v1/**' GET HEAD
  paddock net remove docs.example.com`
	return cmd
}

func netAddCommand(action policy.Action, short string) *cobra.Command {
	return newManaging(action.String()+" RULE...", short, 1, anyNumber).forSandbox().does(func(m settings.Manager, args []string) error {
		rules, err := settings.ParseRules(action, args)
		if err != nil {
			return err
		}
		if rule, open := policy.Opens([]policy.Layer{{Rules: rules}}); open {
			if err := confirmOpen(rule); err != nil {
				return err
			}
		}
		return m.AddRules(rules)
	})
}

func netRemoveCommand() *cobra.Command {
	v := newManaging("remove RULE...", "Take back what net allow or net deny saved", 1, anyNumber).forSandbox()
	v.completing(func(m settings.Manager) (rules []string) {
		who, _ := config.Identify(m.Host, m.Store, m.Request.Dir, m.Request.Sandbox) // with no sandbox there are none
		for _, e := range who.Rules {
			rules = append(rules, e.Args...)
		}
		return rules
	})
	return v.does(func(m settings.Manager, args []string) error {
		rules, err := settings.ParseRules(policy.Allow, args)
		if err != nil {
			return err
		}
		return m.RemoveRules(v.Context(), rules)
	})
}

func netListCommand() *cobra.Command {
	v := newManaging("list", "List the rules, lowest layer first: the last layer that matches decides", 0, 0).forSettings()
	get := func(m settings.Manager, _ []string) (settings.Network, error) { return m.Network(v.Context()) }
	return shows(v, get, func(n settings.Network) [][]string {
		rows := [][]string{{"LAYER", "RULE", "FROM OR REASON"}}
		for _, layer := range n.Layers {
			for _, row := range contentRows(layer.Content) {
				rows = append(rows, append([]string{layer.Name}, row...))
			}
		}
		return rows
	})
}

func contentRows(c settings.Content) (rows [][]string) {
	for _, r := range c.Rules {
		rows = append(rows, []string{r.Action + " " + r.Rule, cmp.Or(r.From, r.Reason)})
	}
	for _, list := range c.Blocklists {
		rows = append(rows, []string{"deny source " + list.URL, list.From + "; " + list.Summary()})
	}
	return rows
}
