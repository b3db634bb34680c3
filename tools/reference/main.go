// Command reference generates docs/reference/commands.md from the help of each verb. Run it with `make docs`.
package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/paddock-sandbox/paddock/internal/cli"
)

func main() {
	if _, err := os.Stdout.WriteString(reference()); err != nil {
		os.Exit(1)
	}
}

// pageWidth is the column at which the descriptions of flags are wrapped.
const pageWidth = 120

// reference returns the whole page.
func reference() string {
	var page strings.Builder
	page.WriteString("# Commands\n\n`make docs` writes this page from `paddock --help`.\n")
	root := cli.Commands()
	run, _, _ := root.Find([]string{"run"})
	for _, cmd := range cli.Documented(root) {
		writeSection(&page, cmd, run)
	}
	return page.String()
}

// writeSection describes one command. The many flags that configure a sandbox are listed only for run, and the other
// commands that take them link there.
func writeSection(page *strings.Builder, cmd, run *cobra.Command) {
	description := cmp.Or(cmd.Long, cmd.Short+".")
	fmt.Fprintf(page, "\n## %s\n\n```text\n%s\n\n%s\n", cmd.CommandPath(), cmd.UseLine(), strings.TrimSpace(description))
	if cmd.Example != "" {
		fmt.Fprintf(page, "\nExamples:\n%s\n", cmd.Example)
	}
	linksToRun := cmd != run && cmd.Flags().Lookup("allow") != nil
	listed := pflag.NewFlagSet("", pflag.ContinueOnError)
	listed.SortFlags = cmd.Flags().SortFlags
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		inRun := run.Flags().Lookup(flag.Name)
		coveredByLink := linksToRun && inRun != nil && inRun.Usage == flag.Usage
		if !coveredByLink && flag.Name != "help" {
			listed.AddFlag(flag)
		}
	})
	page.WriteString(cli.FlagHelp(listed, pageWidth))
	page.WriteString("```\n")
	if linksToRun {
		fmt.Fprintf(page, "\nIt also takes the flags of [paddock run](#paddock-run)%s.\n", exceptions(cmd, run))
	}
}

// exceptions returns a clause that names the flags of run which cmd lacks, or "" if it has them all.
func exceptions(cmd, run *cobra.Command) string {
	var missing []string
	run.Flags().VisitAll(func(flag *pflag.Flag) {
		if cmd.Flags().Lookup(flag.Name) == nil && flag.Name != "help" {
			missing = append(missing, "`--"+flag.Name+"`")
		}
	})
	if len(missing) == 0 {
		return ""
	}
	return ", except " + strings.Join(missing, ", ")
}
