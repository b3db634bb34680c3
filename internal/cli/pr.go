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
	var options pull.Options
	var asJSON *bool
	var name string
	run := func(cmd *cobra.Command, env environment) error {
		box, err := env.findTicket(name)
		if err != nil {
			return err
		}
		for _, flagName := range []string{"title", "base"} {
			if flag := cmd.Flag(flagName); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return msg.WithHint(errors.New("--"+flagName+" is empty"), "give it a value, or leave it out")
			}
		}
		// If only some repositories fail, the results of the others are still printed.
		report, err := env.pullRequests(&box, config.Request{}).Publish(cmd.Context(), options)
		if *asJSON && report.Repos != nil {
			return errors.Join(err, printJSON(cmd.OutOrStdout(), report))
		}
		for _, repo := range report.Repos {
			if repo.State == pull.Active && repo.Error == "" {
				fmt.Fprintln(cmd.OutOrStdout(), repo.URL)
			}
		}
		return err
	}
	cmd := namedSandboxCommand("pr", "Push a ticket's branches, and open a pull request for each", &name, run)
	cmd.Use = "pr [TICKET]"
	cmd.Flags().BoolVar(&options.Draft, "draft", false, "open new pull requests as drafts")
	cmd.Flags().StringVar(&options.Title, "title", "", "use this `TITLE` instead of the first commit's subject")
	cmd.Flags().StringVar(&options.Base, "base", "", "target `BRANCH` instead of the branch that the ticket started from")
	asJSON = addJSONFlag(cmd)
	addSandboxNameFlag(cmd, &name)
	return cmd
}

// findTicket is like ticketSandbox, but also accepts the name of a ticket if only one ticket has that name.
func (env environment) findTicket(name string) (store.Sandbox, error) {
	box, err := env.ticketSandbox(name)
	if err == nil {
		return box, nil
	}
	if matches := ticket.FindByName(env.store, name); len(matches) == 1 {
		return matches[0], nil
	}
	return box, err
}

// pullRequests returns the handler for a ticket's pull requests. If the handler must start the sandbox to run a
// command in it, it uses the settings in request.
func (env environment) pullRequests(box *store.Sandbox, request config.Request) pull.Manager {
	request.Sandbox = box.ID.String()
	inside := func(ctx context.Context, args ...string) (int, error) {
		visit, err := env.opener(request, supervisor.Use{Args: args}).Visit()
		if err != nil {
			return 0, err
		}
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		if err != nil {
			return 0, err
		}
		defer null.Close()
		return visit.Exec(ctx, console.Streams{null, null, null})
	}
	return pull.Manager{Host: env.host, Box: box, Inside: inside, Notify: notify}
}

// printTicketStatus prints the status of a ticket's sandbox, followed by the state of each pull request.
func (env environment) printTicketStatus(cmd *cobra.Command, status supervisor.Status, box *store.Sandbox, asJSON bool) error {
	report := env.pullRequests(box, config.Request{}).Status(cmd.Context())
	if asJSON {
		return printJSON(cmd.OutOrStdout(), struct {
			supervisor.Status
			Ticket pull.Report `json:"ticket"`
		}{status, report})
	}
	rows := append(statusRows(status), []string{"ticket", report.Name})
	for _, repo := range report.Repos {
		state := fmt.Sprintf("%s, on %s", repo.State, repo.Branch)
		if repo.URL != "" {
			state += ", " + repo.URL
		}
		if repo.Error != "" && !repo.Checked.IsZero() {
			state += ", as of " + repo.Checked.Local().Format(time.DateTime)
		}
		if repo.Error != "" {
			state += " (" + repo.Error + ")"
		}
		rows = append(rows, []string{"repo " + repo.Name, state})
	}
	return printTable(cmd.OutOrStdout(), rows)
}
