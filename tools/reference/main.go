// Command reference prints docs/reference/commands.md from the commands' own help. make docs runs it.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/paddock-sandbox/paddock/internal/cli"
)

func main() {
	if _, err := os.Stdout.WriteString(reference()); err != nil {
		os.Exit(1)
	}
}

func reference() string {
	var page strings.Builder
	page.WriteString("# Commands\n\n`make docs` writes this page from `paddock --help`.\n")
	root := cli.Commands()
	run, _, _ := root.Find([]string{"run"})
	for _, cmd := range cli.Documented(root) {
		about := cmd.Long
		if about == "" {
			about = cmd.Short + "."
		}
		// The many flags that shape a sandbox stand once.
		own, shared := pflag.NewFlagSet("", pflag.ContinueOnError), false
		own.SortFlags = cmd.Flags().SortFlags
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if same := run.Flags().Lookup(f.Name); cmd != run && cmd.Flags().Lookup("allow") != nil && same != nil && same.Usage == f.Usage {
				shared = true
			} else if f.Name != "help" {
				own.AddFlag(f)
			}
		})
		fmt.Fprintf(&page, "\n## %s\n\n```text\n%s\n\n%s\n", cmd.CommandPath(), cmd.UseLine(), strings.TrimSpace(about))
		for _, part := range []string{cmd.Example, own.FlagUsagesWrapped(120)} {
			if part != "" {
				fmt.Fprintf(&page, "\n%s\n", strings.TrimRight(part, "\n"))
			}
		}
		page.WriteString("```\n")
		if shared {
			var lacking []string
			run.Flags().VisitAll(func(f *pflag.Flag) {
				if cmd.Flags().Lookup(f.Name) == nil && f.Name != "help" {
					lacking = append(lacking, "`--"+f.Name+"`")
				}
			})
			fmt.Fprintf(&page, "\nIt also takes the flags of [paddock run](#paddock-run)%s.\n",
				strings.TrimSuffix(", except "+strings.Join(lacking, ", "), ", except "))
		}
	}
	return page.String()
}
