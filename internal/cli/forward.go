package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
)

func forwardCommand() *cobra.Command {
	add := newSettingsVerb("add HOST[:GUEST]|auto|no-auto...", "Publish ports, now and at every later start", argsBetween(1, anyNumber))
	add.Long = add.Short + `.

HOST is the port on your localhost. GUEST is the port in the sandbox, and defaults to
HOST. The word auto publishes every server that starts in the sandbox, and no-auto
turns that off.`
	remove := newSettingsVerb("remove HOST[:GUEST]|auto|no-auto...", "Remove what paddock forward add saved", argsBetween(1, anyNumber))
	cmd := parentCommand("forward", "Publish the sandbox's ports on your localhost",
		add.withSandboxFlag().withAction(settings.Manager.AddForwards),
		remove.withSandboxFlag().withAction(settings.Manager.RemoveForwards),
		forwardListCommand())
	cmd.Example = `  paddock forward add 3000 8080:80
  paddock forward add no-auto
  paddock forward remove 8080`
	return cmd
}

func forwardListCommand() *cobra.Command {
	v := newSettingsVerb("list", "List the ports that are published, or will be at the next start", argsBetween(0, 0))
	get := func(m settings.Manager, _ []string) ([]settings.Forward, error) { return m.Forwards() }
	return withReport(v.withSandboxFlag(), get, forwardRows)
}

func forwardRows(forwards []settings.Forward) [][]string {
	rows := [][]string{{"HOST", "GUEST", "STATE", "FROM"}}
	for _, f := range forwards {
		state := "at the next start"
		if f.Open {
			state = "open"
		}
		rows = append(rows, []string{fmt.Sprint("localhost:", f.Host), fmt.Sprint(f.Guest), state, f.From})
	}
	return rows
}
