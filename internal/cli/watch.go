package cli

import (
	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/watch"
)

func watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch",
		Short: "Watch all sandboxes live, and approve or refuse their connections",
		Long: `Show a live, full-screen view of all sandboxes and their network traffic.

While it is open, a connection that no rule covers waits for you to allow or refuse it.`,
		Args:              argsBetween(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withEnvironment(func(cmd *cobra.Command, _ []string, env environment) error {
			return watch.Run(cmd.Context(), env.host, env.store)
		}),
	}
}
