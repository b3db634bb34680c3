package cli

import "github.com/spf13/cobra"

// Commands returns the whole command line, for what writes its reference, man pages and completions.
func Commands() *cobra.Command { return new(app).rootCommand() }

// Documented lists a command and all below it that has a page.
func Documented(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, below := range cmd.Commands() {
		if below.IsAvailableCommand() && cmd.Name() != "completion" {
			all = append(all, Documented(below)...)
		}
	}
	return all
}
