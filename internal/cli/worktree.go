package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

func (a *app) worktreeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "worktree", Short: "List, add and rebase the folders of a ticket", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(worktreeListCommand(), worktreeAddCommand(), a.worktreeRebaseCommand())
	return cmd
}

func (p place) ticketSandbox(name string) (store.Sandbox, error) {
	box, err := config.Existing(p.host, p.store, p.dir, name)
	if name == "" && box.Record.Ticket == nil {
		return box, msg.WithHint(fmt.Errorf("%s is in no ticket", msg.Escape(p.dir)), "name one from paddock worktree list with -s")
	} else if err == nil && box.Record.Ticket == nil {
		return box, msg.WithHint(fmt.Errorf("the sandbox %s is no ticket's", box.ID), "start one with paddock work TICKET")
	}
	return box, err
}

type worktreeReport struct {
	Ticket  string `json:"ticket"`
	Sandbox string `json:"sandbox"`
	ticket.State
}

func worktreeListCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{Use: "list", Short: "Show this ticket's folders, or outside a ticket those of all", Args: takes(0, 0)}
	asJSON := addJSON(cmd)
	addSandboxName(cmd, &name)
	cmd.RunE = withPlace(func(cmd *cobra.Command, _ []string, p place) error {
		box, err := p.ticketSandbox(name)
		boxes := []store.Sandbox{box}
		if err != nil && name != "" {
			return err
		} else if err != nil {
			boxes, _ = p.store.Sandboxes() // paddock list reports those that are damaged
		}
		reports, rows := []worktreeReport{}, [][]string{{"SANDBOX", "REPOSITORY", "BRANCH", "BASE", "AHEAD", "BEHIND", "UNSAVED", "PATH"}}
		for _, box := range boxes {
			if box.Record.Ticket == nil {
				continue
			}
			states, err := ticket.List(cmd.Context(), p.host, &box)
			if err != nil {
				return err
			}
			for _, s := range states {
				reports = append(reports, worktreeReport{box.Record.Ticket.Name, box.ID.String(), s})
				rows = append(rows, []string{
					box.ID.String(), s.Name, s.Branch, s.Base, strconv.Itoa(s.Ahead), strconv.Itoa(s.Behind), cmp.Or(strings.Join(s.Unsaved, ", "), "-"), s.Path,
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
		Use: "add REPO", Short: "Add a repository to the ticket: one of the includes by name, or a path", Args: takes(1, 1),
		RunE: withPlace(func(cmd *cobra.Command, args []string, p place) error {
			box, err := p.ticketSandbox(name)
			if err != nil {
				return err
			}
			t, err := ticket.PlanAdd(cmd.Context(), p.host, box, p.dir, args[0])
			if err == nil {
				err = p.makeTicket(cmd.Context(), box.ID, t, config.Request{Profile: box.Record.Wanted.Profile})
			}
			if err == nil {
				notify(msg.Escape(fmt.Sprintf("%s is in %s", box.ID, t.Workspace())))
			}
			return err
		}),
	}
	addSandboxName(cmd, &name)
	return cmd
}

func (a *app) worktreeRebaseCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use: "rebase", Short: "Fetch each repository's base, and rebase the ticket's branch onto it", Args: takes(0, 0),
		RunE: withPlace(func(cmd *cobra.Command, _ []string, p place) error {
			box, err := p.ticketSandbox(name)
			if err != nil {
				return err
			}
			command, err := ticket.Rebase(cmd.Context(), p.host, *box.Record.Ticket)
			if err != nil {
				return err
			}
			return a.exec(cmd.Context(), p, p.opener(config.Request{Sandbox: box.ID.String()}, supervisor.Use{Args: command}))
		}),
	}
	addSandboxName(cmd, &name)
	return cmd
}
