package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/why"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func whyCommand() *cobra.Command {
	var request config.Request
	cmd := &cobra.Command{
		Use:   "why [flags] HOST[:PORT]|URL|PATH",
		Short: "Say what a sandbox here would do with a host, a URL or a path, and how to change that",
		Example: `  paddock why db.example.com:5432
  paddock why --method POST https://api.github.com/repos/acme/shop/issues
  paddock why .env`,
		Args: takes(1, 1),
	}
	asJSON := addJSON(cmd)
	method := cmd.Flags().String("method", "", "ask about a request with this `METHOD`, in place of GET")
	addSandboxFlags(cmd, &request)
	cmd.RunE = withPlace(func(cmd *cobra.Command, args []string, p place) error {
		// A sandbox that has never been used has no flags of its own, and load reports any other failure.
		if box, err := config.Existing(p.host, p.store, p.dir, request.Sandbox); err == nil {
			status := supervisor.Client{Store: p.store, Box: box}.Status(true)
			request.Kept, request.Profile = status.Flags, cmp.Or(request.Profile, status.Profile)
		}
		c, err := p.load(request)
		if err != nil {
			return err
		}
		a, err := why.Why(cmd.Context(), sandbox.Options{Host: p.host, Store: p.store, Notify: notify}, c,
			why.Question{Target: args[0], Method: *method, Dir: p.dir, Sandbox: request.Sandbox})
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), a)
		}
		var rows [][]string
		add := func(label string, values ...string) {
			for _, value := range values {
				if value != "" {
					rows = append(rows, []string{"  " + label, value})
				}
			}
		}
		add("why", a.Reason)
		add("rule", a.Rule)
		add("layer", a.Layer)
		add("from", a.From)
		add("list", a.List)
		add("change", a.Change...)
		add("note", a.Notes...)
		fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", msg.Escape(a.Target), a.Verdict)
		return printTable(cmd.OutOrStdout(), rows)
	})
	return cmd
}
