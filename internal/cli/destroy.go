package cli

import (
	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
)

func destroyCommand() *cobra.Command {
	d := &supervisor.Destruction{Notify: notify}
	cmd := lifeCommand("destroy", "Remove the sandbox with its home and its log; the project and the conversations stay", &d.Name, func(_ *cobra.Command, p place) error {
		d.Host, d.Store, d.Dir = p.host, p.store, p.dir
		return d.Do()
	})
	addSandboxName(cmd, &d.Name)
	cmd.Flags().BoolVar(&d.Purge, "purge", false, "remove the agents' conversations and memory, and what is in quarantine, too")
	cmd.Flags().BoolVar(&d.Force, "force", false, "go on even with work that would be lost: in a ticket's folders, or on another machine")
	return cmd
}
