package cli

import (
	"cmp"
	"fmt"
	"io"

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
		Short: "Explain whether the sandbox can reach a host, URL or path, and how to change that",
		Example: `  paddock why db.example.com:5432
  paddock why --method POST https://api.github.com/repos/acme/shop/issues
  paddock why .env`,
		Args: argsBetween(1, 1),
	}
	asJSON := addJSONFlag(cmd)
	method := cmd.Flags().String("method", "", "ask about a request with this HTTP `METHOD` instead of GET")
	addSandboxFlags(cmd, &request)
	cmd.RunE = withEnvironment(func(cmd *cobra.Command, args []string, env environment) error {
		// An existing sandbox keeps the flags and the profile that it was started with. An error can be ignored here:
		// either the sandbox was never used, or loadConfig reports the error too.
		if box, err := config.FindExisting(env.host, env.store, env.dir, request.Sandbox); err == nil {
			status := supervisor.Client{Store: env.store, Box: box}.Status(supervisor.Detailed)
			request.Kept = status.Flags
			request.Profile = cmp.Or(request.Profile, status.Profile)
		}
		cfg, err := env.loadConfig(request)
		if err != nil {
			return err
		}
		options := sandbox.Options{Host: env.host, Store: env.store, Notify: notify}
		question := why.Question{Target: args[0], Method: *method, Dir: env.dir, Sandbox: request.Sandbox}
		answer, err := why.Explain(cmd.Context(), options, cfg, question)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), answer)
		}
		return printAnswer(cmd.OutOrStdout(), answer)
	})
	return cmd
}

// printAnswer prints the verdict, and below it each detail that is not empty.
func printAnswer(w io.Writer, answer why.Answer) error {
	var rows [][]string
	add := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				rows = append(rows, []string{"  " + label, value})
			}
		}
	}
	add("why", answer.Reason)
	add("rule", answer.Rule)
	add("layer", answer.Layer)
	add("from", answer.From)
	add("list", answer.List)
	add("change", answer.Change...)
	add("note", answer.Notes...)
	fmt.Fprintf(w, "%s: %s\n", msg.Escape(answer.Target), answer.Verdict)
	return printTable(w, rows)
}
