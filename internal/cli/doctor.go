package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor"
	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/cli/doctor/verify"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := selfCheckCommand(a, doctor.Examine, func(w io.Writer, r doctor.Report) bool {
		for _, c := range r.Checks {
			fmt.Fprintf(w, "%-7s %-10s %s\n", c.Status, c.Name, msg.Escape(c.Detail))
			for line := range strings.Lines(c.Fix) {
				fmt.Fprintf(w, "%19s%s\n", "", msg.Escape(strings.TrimSuffix(line, "\n")))
			}
		}
		return r.OK
	})
	cmd.Use = "doctor"
	cmd.Short = "Show what this machine can do, and the fix for each gap"
	return cmd
}

// selfCheckCommand makes a verb that prints a report. show writes it as text, and returns whether it is a pass.
func selfCheckCommand[R doctor.Report | verify.Report](a *app, check func(context.Context, host.Host) (R, error), show func(io.Writer, R) bool) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Args: takes(0, 0), RunE: func(cmd *cobra.Command, _ []string) error {
		h, err := trial.User()
		if err != nil {
			return err
		}
		// A check is short, so a signal waits for it to end and clear up.
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
		report, err := check(cmd.Context(), h)
		signal.Stop(signals)
		if len(signals) > 0 {
			a.status = 128 + int((<-signals).(syscall.Signal))
			return nil
		} else if err != nil {
			return err
		}
		var lines strings.Builder
		if !show(&lines, report) {
			a.status = 1
		}
		if asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), lines.String())
		return err
	}}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
