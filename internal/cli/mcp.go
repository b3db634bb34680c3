package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/cli/mcp"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
)

func mcpCommand() *cobra.Command {
	var request config.Request
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve the sandbox to an agent outside it, as an MCP server on stdio",
		Long: `Serve the sandbox to an agent outside it, as an MCP server on stdio.

The agent starts this, and gets the tools run_command, read_file, write_file,
list_directory and describe_sandbox. All of them work inside.
The agent's own tools are not fenced: switch those off.`,
		Example:               "  claude mcp add paddock -- paddock mcp --allow docs.example.com",
		DisableFlagsInUseLine: true,
		Args:                  takes(0, 0),
		RunE: withPlace(func(cmd *cobra.Command, _ []string, p place) error {
			if term.IsTerminal(int(os.Stdin.Fd())) {
				notify("waiting for an MCP client on stdin; Ctrl-C quits, and paddock mcp --help says how an agent starts this")
			}
			request.Dir = p.dir
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			opener := supervisor.Opener{Host: p.host, Store: p.store, Request: request, Notify: notify}
			return mcp.Serve(ctx, opener, version().Version, os.Stdin, os.Stdout)
		}),
	}
	// The terminal, if there is one, is the agent's, so nothing can be confirmed on it.
	addSandboxFlags(cmd, &request, "open-network")
	cmd.Flags().Lookup("timeout").Usage = "give each command this `DURATION`, and no more (default: 2m, or what the model asks for up to 1h)"
	return cmd
}
