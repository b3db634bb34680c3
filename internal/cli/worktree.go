package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

func (a *app) worktreeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "worktree",
		Short: "List, add and rebase the repositories of a ticket",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(worktreeListCommand(), worktreeAddCommand(), a.worktreeRebaseCommand())
	return cmd
}

// ticketSandbox returns the named sandbox, or else the current directory's. It fails unless that sandbox belongs to a
// ticket.
func (env environment) ticketSandbox(name string) (store.Sandbox, error) {
	box, err := config.FindExisting(env.host, env.store, env.dir, name)
	// Without a name, this also covers a directory that has no sandbox at all.
	if name == "" && box.Record.Ticket == nil {
		return box, msg.WithHint(fmt.Errorf("%s is not in a ticket's directory", msg.Escape(env.dir)), "name one from paddock worktree list with -s")
	}
	if err == nil && box.Record.Ticket == nil {
		return box, msg.WithHint(fmt.Errorf("the sandbox %s does not belong to a ticket", box.ID), "start one with paddock work TICKET")
	}
	return box, err
}

// A worktreeReport is one element of the output of `paddock worktree list --json`.
type worktreeReport struct {
	Ticket  string `json:"ticket"`
	Sandbox string `json:"sandbox"`
	ticket.State
}

func worktreeListCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{Use: "list", Short: "List this ticket's directories, or those of all tickets if you are not in one", Args: argsBetween(0, 0)}
	asJSON := addJSONFlag(cmd)
	addSandboxNameFlag(cmd, &name)
	cmd.RunE = withEnvironment(func(cmd *cobra.Command, _ []string, env environment) error {
		box, err := env.ticketSandbox(name)
		boxes := []store.Sandbox{box}
		if err != nil && name != "" {
			return err
		}
		if err != nil {
			// The user is not in a ticket, so list them all.
			boxes, _ = env.store.Sandboxes() // Damaged sandboxes are left to paddock list to report.
		}
		reports := []worktreeReport{}
		rows := [][]string{{"SANDBOX", "REPOSITORY", "BRANCH", "BASE", "AHEAD", "BEHIND", "UNSAVED", "PATH"}}
		for _, box := range boxes {
			if box.Record.Ticket == nil {
				continue
			}
			states, err := ticket.List(cmd.Context(), env.host, &box)
			if err != nil {
				return err
			}
			for _, s := range states {
				reports = append(reports, worktreeReport{Ticket: box.Record.Ticket.Name, Sandbox: box.ID.String(), State: s})
				rows = append(rows, []string{
					box.ID.String(), s.Name, s.Branch, s.Base, strconv.Itoa(s.Ahead), strconv.Itoa(s.Behind), listCell(s.Unsaved), s.Path,
				})
			}
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), reports)
		}
		return printTable(cmd.OutOrStdout(), rows)
	})
	return cmd
}

func worktreeAddCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "add REPO",
		Short: "Add a repository to the ticket, by its path or by its name in the includes block",
		Args:  argsBetween(1, 1),
		RunE: withEnvironment(func(cmd *cobra.Command, args []string, env environment) error {
			box, err := env.ticketSandbox(name)
			if err != nil {
				return err
			}
			t, err := ticket.PlanAdd(cmd.Context(), env.host, box, env.dir, args[0])
			if err != nil {
				return err
			}
			if err := env.makeTicket(cmd.Context(), box.ID, t, config.Request{Profile: box.Record.Wanted.Profile}); err != nil {
				return err
			}
			notify(msg.Escape(fmt.Sprintf("%s is in %s", box.ID, t.Workspace())))
			return nil
		}),
	}
	addSandboxNameFlag(cmd, &name)
	return cmd
}

func (a *app) worktreeRebaseCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "rebase",
		Short: "Fetch each repository's base branch, and rebase the ticket's branch onto it",
		Args:  argsBetween(0, 0),
		RunE: withEnvironment(func(cmd *cobra.Command, _ []string, env environment) error {
			box, err := env.ticketSandbox(name)
			if err != nil {
				return err
			}
			command, err := ticket.Rebase(cmd.Context(), env.host, *box.Record.Ticket)
			if err != nil {
				return err
			}
			return a.execInSandbox(cmd.Context(), env, env.opener(config.Request{Sandbox: box.ID.String()}, supervisor.Use{Args: command}))
		}),
	}
	addSandboxNameFlag(cmd, &name)
	return cmd
}
