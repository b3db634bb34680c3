package cli

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

func (a *app) authCommand() *cobra.Command {
	status := newManaging("status", "Show which keys are in the environment and which are stored, never a value", 0, 0)
	login := newManaging("import codex", "Copy your Codex login into this sandbox, where the agent can read it", 1, 1).forSandbox()
	login.completing(func(settings.Manager) []string { return []string{"codex"} })
	cmd := family("auth", "Store keys and tokens, outside every sandbox",
		a.authSetCommand(),
		shows(status, func(m settings.Manager, _ []string) ([]settings.Key, error) { return m.Keys() }, keyRows),
		authClearCommand(),
		login.does(func(m settings.Manager, args []string) error { return m.ImportLogin(args[0]) }),
	)
	cmd.Example = `  paddock auth set claude
  gh auth token | paddock auth set GH_TOKEN`
	return cmd
}

func (a *app) authSetCommand() *cobra.Command {
	v := newManaging("set NAME|AGENT", "Store a key, read from stdin or a hidden prompt", 1, anyNumber)
	v.completing(func(settings.Manager) []string {
		names := agent.KeyVariables()
		for _, profile := range agent.All() {
			names = append(names, profile.Name)
		}
		return names
	})
	return v.does(func(m settings.Manager, args []string) error {
		if len(args) > 1 {
			return msg.WithHint(errors.New("a value never goes on the command line, where other programs and your shell's history see it"),
				"give the name alone, and the value on stdin or at the prompt")
		}
		variables, err := settings.KeyVariables(args[0])
		if err != nil {
			return err
		}
		line, err := console.AskHidden("Value for " + variables[0] + " (not shown): ")
		if interrupted, ok := errors.AsType[console.Interrupted](err); ok {
			a.status = 128 + int(interrupted.Signal)
			return nil
		} else if errors.Is(err, console.ErrNoTerminal) {
			return m.SetKey(args[0], v.InOrStdin())
		} else if err != nil {
			return msg.WithHint(err, "give the value on stdin")
		}
		return m.SetKey(args[0], strings.NewReader(line))
	})
}

func authClearCommand() *cobra.Command {
	v := newManaging("clear NAME|AGENT|--all", "Remove a stored key", 0, 1)
	all := v.Flags().Bool("all", false, "remove every stored key")
	v.completing(func(m settings.Manager) []string {
		keys, _ := m.Store.Keys() // a completion has nowhere to show an error
		return slices.Sorted(maps.Keys(keys))
	})
	return v.does(func(m settings.Manager, args []string) error {
		if *all == (len(args) == 1) {
			return msg.WithHint(errors.New("clear takes either a name or --all"), "paddock auth status shows the names")
		} else if *all {
			return m.ClearKeys()
		}
		return m.ClearKey(args[0])
	})
}

func keyRows(keys []settings.Key) [][]string {
	rows := [][]string{{"NAME", "AGENTS", "VALUE"}}
	for _, key := range keys {
		where := "not set"
		switch {
		case key.Environment && key.Stored:
			where = "in the environment, which hides the stored one"
		case key.Environment:
			where = "in the environment"
		case key.Stored:
			where = "stored"
		}
		rows = append(rows, []string{key.Name, cmp.Or(strings.Join(key.Agents, ", "), "-"), where})
	}
	return rows
}
