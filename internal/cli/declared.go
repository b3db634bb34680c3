package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// addDeclaredVerbs adds a verb for each agent that the user's config file declares. It reads that file only if the
// command line names none of the built-in verbs.
func (a *app) addDeclaredVerbs(root *cobra.Command, args []string) error {
	cmd, _, _ := root.Find(args) // If there is an error, cobra finds it again.
	if cmd != root {
		return nil
	}
	h, err := host.Current()
	if err != nil {
		return nil // A verb that needs the host reports this itself.
	}
	declared, err := config.DeclaredAgents(h)
	for _, d := range declared {
		profile, _ := agent.Lookup(d.Name, d)
		verb := a.agentVerb(profile)
		verb.GroupID = root.Groups()[0].ID
		root.AddCommand(verb)
	}
	// A mistake in the file matters here only if it may be why a verb is unknown.
	if len(args) == 0 || isFlag(args[0]) || slices.Contains([]string{"help", cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd}, args[0]) {
		return nil
	}
	return err
}
