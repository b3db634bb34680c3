package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket/pull"
)

func prCommand() *cobra.Command {
	var o pull.Options
	var asJSON *bool
	var name string
	cmd := lifeCommand("pr", "Push a ticket's branches, and open a pull request for each", &name, func(cmd *cobra.Command, p place) error {
		box, err := p.ticketSandbox(name)
		if byName := ticket.Named(p.store, name); err != nil && len(byName) == 1 {
			box = byName[0]
		} else if err != nil {
			return err
		}
		for _, name := range []string{"title", "base"} {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return msg.WithHint(errors.New("--"+name+" is empty"), "give it a value, or leave it out")
			}
		}
		report, err := p.desk(&box, config.Request{}).Publish(cmd.Context(), o)
		if *asJSON && report.Repos != nil {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), report))
		}
		for _, s := range report.Repos {
			if s.State == pull.Active && s.Error == "" {
				fmt.Fprintln(cmd.OutOrStdout(), s.URL)
			}
		}
		return err
	})
	cmd.Use = "pr [TICKET]"
	cmd.Flags().BoolVar(&o.Draft, "draft", false, "open new pull requests as drafts")
	cmd.Flags().StringVar(&o.Title, "title", "", "give the pull requests this `TITLE`, in place of the first commit's subject")
	cmd.Flags().StringVar(&o.Base, "base", "", "ask to merge into `BRANCH`, in place of the one that the ticket started from")
	asJSON = addJSON(cmd)
	addSandboxName(cmd, &name)
	return cmd
}

// desk handles a ticket's pull requests. If it has to start the sandbox, that is as the request says.
func (p place) desk(box *store.Sandbox, request config.Request) pull.Desk {
	request.Sandbox = box.ID.String()
	inside := func(ctx context.Context, args ...string) (int, error) {
		v, err := p.opener(request, supervisor.Use{Args: args}).Visit()
		if err != nil {
			return 0, err
		}
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		if err != nil {
			return 0, err
		}
		defer null.Close()
		return v.Exec(ctx, console.Streams{null, null, null})
	}
	return pull.Desk{Host: p.host, Box: box, Inside: inside, Notify: notify}
}

// printTicketStatus prints the status of a sandbox that has a ticket.
func (p place) printTicketStatus(cmd *cobra.Command, s supervisor.Status, box *store.Sandbox, asJSON bool) error {
	report := p.desk(box, config.Request{}).Status(cmd.Context())
	if asJSON {
		return printJSON(cmd.OutOrStdout(), struct {
			supervisor.Status
			Ticket pull.Report `json:"ticket"`
		}{s, report})
	}
	rows := append(statusRows(s), []string{"ticket", report.Name})
	for _, r := range report.Repos {
		about := fmt.Sprintf("%s, on %s", r.State, r.Branch)
		if r.URL != "" {
			about += ", " + r.URL
		}
		if r.Error != "" && !r.Checked.IsZero() {
			about += ", as of " + r.Checked.Local().Format(time.DateTime)
		}
		if r.Error != "" {
			about += " (" + r.Error + ")"
		}
		rows = append(rows, []string{"repo " + r.Name, about})
	}
	return printTable(cmd.OutOrStdout(), rows)
}
