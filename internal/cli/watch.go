package cli

import (
	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/watch"
)

func watchCommand() *cobra.Command {
	return &cobra.Command{
		Use: "watch", Short: "Show all sandboxes and their traffic, and decide on connections that no rule covers",
		Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withPlace(func(cmd *cobra.Command, _ []string, p place) error {
			return watch.Run(cmd.Context(), p.host, p.store)
		}),
	}
}
