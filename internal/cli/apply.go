package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func applyCommand() *cobra.Command {
	verb := newSettingsVerb("apply -f FILE|DIR|-", "Store the policies and namespaces in a file, for use in all your projects", argsBetween(0, 0))
	verb.Long = `Store the policy and namespace blocks from a file, from the *.mod files in a
directory, or from stdin. If any block has an error, nothing is stored.

Stored blocks count as your own settings, and take effect without paddock trust. So
read a file before you apply it, or preview it with --dry-run.`
	paths := verb.Flags().StringArrayP("file", "f", nil, "read `PATH`: a file, a directory, or - for stdin (may be repeated)")
	verb.Flags().BoolVar(&verb.dryRun, "dry-run", false, "show what would change, but download and store nothing")
	apply := func(m settings.Manager, _ []string) ([]*settings.Applied, error) {
		if len(*paths) == 0 {
			return nil, msg.WithHint(errors.New("no file to apply"), "write paddock apply -f FILE")
		}
		return m.Apply(verb.Context(), *paths, verb.InOrStdin(), verb.dryRun)
	}
	return withReport(verb, apply, func(all []*settings.Applied) [][]string { return appliedRows(all, verb.dryRun) })
}

// appliedRows returns a table of one column: each block's result, followed by its changed lines and its warnings.
func appliedRows(all []*settings.Applied, dryRun bool) (rows [][]string) {
	add := func(prefix string, lines ...string) {
		for _, line := range lines {
			rows = append(rows, []string{prefix + line})
		}
	}
	for _, applied := range all {
		result := applied.Result
		if dryRun {
			result += " (dry run)"
		}
		add(applied.Block+" "+applied.Name+": ", result)
		add("  - ", applied.Removed...)
		add("  + ", applied.Added...)
		add("  ! ", applied.Warnings...)
	}
	return rows
}
