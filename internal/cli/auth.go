package cli

import (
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
	importCommand := authImportCommand()
	importCommand.AddCommand(authImportGitHubCommand())
	cmd := parentCommand("auth", "Store API keys and tokens on your machine, outside every sandbox",
		a.authSetCommand(), authStatusCommand(), authClearCommand(), importCommand)
	cmd.Example = `  paddock auth set claude
  paddock auth import gh`
	return cmd
}

func (a *app) authSetCommand() *cobra.Command {
	// Extra arguments are accepted here so that the action can explain why a value must not be one.
	v := newSettingsVerb("set NAME|AGENT", "Store a key, read from stdin or a hidden prompt", argsBetween(1, anyNumber))
	v.Long = v.Short + `.

Give the name of an environment variable, such as GH_TOKEN, or of an agent, such as claude.`
	v.completeArgs(func(settings.Manager) []string {
		names := agent.KeyVariables()
		for _, profile := range agent.All() {
			names = append(names, profile.Name)
		}
		return names
	})
	return v.withAction(func(m settings.Manager, args []string) error {
		if len(args) > 1 {
			return msg.WithHint(errors.New("a value never goes on the command line, where other programs and your shell's history see it"),
				"give the name alone, and the value on stdin or at the prompt")
		}
		name := args[0]
		variables, err := settings.KeyVariables(name)
		if err != nil {
			return err
		}
		line, err := console.AskHidden("Value for " + variables[0] + " (not shown): ")
		if interrupted, ok := errors.AsType[console.Interrupted](err); ok {
			a.status = 128 + int(interrupted.Signal)
			return nil
		}
		if errors.Is(err, console.ErrNoTerminal) {
			return m.SetKey(name, v.InOrStdin())
		}
		if err != nil {
			return msg.WithHint(err, "give the value on stdin")
		}
		return m.SetKey(name, strings.NewReader(line))
	})
}

func authStatusCommand() *cobra.Command {
	v := newSettingsVerb("status", "Show which keys are stored or set in the environment, without their values", argsBetween(0, 0))
	get := func(m settings.Manager, _ []string) ([]settings.Key, error) { return m.Keys() }
	return withReport(v, get, keyRows)
}

func authClearCommand() *cobra.Command {
	v := newSettingsVerb("clear NAME|AGENT|--all", "Remove a stored key", argsBetween(0, 1))
	all := v.Flags().Bool("all", false, "remove every stored key")
	v.completeArgs(func(m settings.Manager) []string {
		keys, _ := m.Store.Keys() // A completion has nowhere to show an error.
		return slices.Sorted(maps.Keys(keys))
	})
	return v.withAction(func(m settings.Manager, args []string) error {
		switch {
		case *all && len(args) == 0:
			return m.ClearKeys()
		case !*all && slices.Equal(args, []string{settings.GitHubName}):
			return m.ClearGitHub()
		case !*all && len(args) == 1:
			return m.ClearKey(args[0])
		}
		return msg.WithHint(errors.New("clear takes either a name or --all"), "paddock auth status shows the names")
	})
}

func authImportCommand() *cobra.Command {
	v := newSettingsVerb("import codex", "Copy your Codex login into this sandbox, where the agent can read it", argsBetween(1, 1))
	v.withSandboxFlag().completeArgs(func(settings.Manager) []string { return []string{"codex"} })
	return v.withAction(func(m settings.Manager, args []string) error { return m.ImportLogin(args[0]) })
}

func keyRows(keys []settings.Key) [][]string {
	rows := [][]string{{"NAME", "AGENTS", "VALUE"}}
	for _, key := range keys {
		where := "not set"
		switch {
		case key.GitHub != nil:
			where = describeGitHubImport(key.GitHub)
		case key.Environment && key.Stored:
			where = "in the environment, which hides the stored one"
		case key.Environment:
			where = "in the environment"
		case key.Stored:
			where = "stored"
		}
		rows = append(rows, []string{key.Name, listCell(key.Agents), where})
	}
	return rows
}
