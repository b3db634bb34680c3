package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

func (a *app) workCommand() *cobra.Command {
	var (
		request config.Request
		only    []string
		bare    bool
	)
	use := supervisor.Use{Agent: supervisor.DefaultAgent}
	cmd := &cobra.Command{
		Use: "work TICKET [flags] [-- ARGS]", DisableFlagsInUseLine: true,
		Short: "Start or resume a ticket: a branch, a folder and a sandbox of its own",
		Long: `Give the ticket a folder on the branch TICKET for this repository, or for each one in
the includes of paddock.mod, and start the default agent there. Your own checkout is
out of its reach. The path of the ticket is printed; verbs typed there find its sandbox.`,
		Example: "  paddock work SHOP-12\n  paddock work feature/search --only api,web -- --continue\n  cd \"$(paddock work SHOP-13 --bare)\"",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
				return msg.WithHint(errors.New("name one ticket"), "write paddock work TICKET, and the agent's arguments after --")
			} else if bare && (len(args) > 1 || use.Safe || use.NoCheckpoint) {
				return msg.WithHint(errors.New("--bare starts no agent, so --safe, --no-checkpoint and arguments have no use"), "leave them out")
			}
			return nil
		},
		RunE: withPlace(func(cmd *cobra.Command, args []string, p place) error {
			id, t, err := ticket.Request{Host: p.host, Store: p.store, Dir: p.dir, Name: args[0], Sandbox: request.Sandbox, Only: only}.Plan(cmd.Context())
			if err != nil {
				return err
			}
			if err := p.makeTicket(cmd.Context(), id, t, request); err != nil {
				return err
			}
			if box, err := p.store.Find(id); err == nil {
				p.desk(&box, request).FollowUp(cmd.Context())
			}
			if request.Sandbox, use.Args = id.String(), args[1:]; !bare {
				notify(msg.Escape(fmt.Sprintf("%s is in %s", id, t.Workspace())))
				return a.exec(cmd.Context(), p, p.opener(request, use))
			}
			fmt.Fprintln(cmd.OutOrStdout(), t.Workspace())
			return up(p, request)
		}),
	}
	cmd.Flags().StringSliceVar(&only, "only", nil, "take only the included repositories `A,B`")
	cmd.Flags().BoolVar(&bare, "bare", false, "bring the sandbox up and print its path, but start no agent")
	addAgentFlags(cmd, &use)
	addSandboxFlags(cmd, &request, "timeout", "best-effort")
	return cmd
}

// makeTicket makes what a ticket lacks. A mistake in the settings, or a file that is not trusted, makes nothing.
func (p place) makeTicket(ctx context.Context, id store.ID, t *ticket.Ticket, request config.Request) error {
	if ticket.Ready(t) {
		return nil
	}
	request.Dir = p.dir
	c, err := config.LoadTicket(p.host, p.store, id, t, request)
	if err != nil {
		return err
	}
	if _, err := p.opener(request, supervisor.Use{}).LookAt(c); err != nil {
		return err
	}
	box, err := p.store.Find(id)
	if err != nil {
		if box, err = p.store.TicketSandbox(id, t); err != nil {
			return err
		}
	}
	return supervisor.Client{Store: p.store, Box: box, Notify: notify}.WhileStopped(func() error {
		return ticket.Make(ctx, p.host, &box, t, notify)
	})
}

// syncTicket brings what a command has committed in a ticket to the user's repositories.
func (p place) syncTicket(ctx context.Context, box store.Sandbox) {
	notify(ticket.Deliver(ctx, p.host, box))
}
