package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
)

func forwardCommand() *cobra.Command {
	cmd := family("forward", "Publish this sandbox's ports on your localhost, and list them",
		newManaging("add HOST[:GUEST]|auto|no-auto...", "Publish ports, from now on", 1, anyNumber).forSandbox().does(settings.Manager.AddForwards),
		newManaging("remove HOST[:GUEST]|auto|no-auto...", "Take back what forward add saved", 1, anyNumber).forSandbox().does(settings.Manager.RemoveForwards),
		forwardListCommand())
	cmd.Example = `  paddock forward add 3000 8080:80
  paddock forward add no-auto
  paddock forward remove 8080`
	return cmd
}

func forwardListCommand() *cobra.Command {
	v := newManaging("list", "List the ports that are published, or will be at the next start", 0, 0).forSandbox()
	get := func(m settings.Manager, _ []string) ([]settings.Forward, error) { return m.Forwards() }
	return shows(v, get, func(forwards []settings.Forward) [][]string {
		rows := [][]string{{"HOST", "GUEST", "STATE", "FROM"}}
		for _, f := range forwards {
			state := map[bool]string{true: "open", false: "at the next start"}[f.Open]
			rows = append(rows, []string{fmt.Sprint("localhost:", f.Host), fmt.Sprint(f.Guest), state, f.From})
		}
		return rows
	})
}
