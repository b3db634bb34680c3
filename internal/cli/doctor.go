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
	cmd := selfCheckCommand(a, doctor.Examine, printDoctorReport)
	cmd.Use = "doctor"
	cmd.Short = "Check what this machine supports, and show how to fix what is missing"
	return cmd
}

func printDoctorReport(w io.Writer, report doctor.Report) (passed bool) {
	for _, check := range report.Checks {
		fmt.Fprintf(w, "%-7s %-10s %s\n", check.Status, check.Name, msg.Escape(check.Detail))
		for line := range strings.Lines(check.Fix) {
			fmt.Fprintf(w, "%19s%s\n", "", msg.Escape(strings.TrimSuffix(line, "\n")))
		}
	}
	return report.OK
}

func (a *app) verifyCommand() *cobra.Command {
	var options verify.Options
	run := func(ctx context.Context, h host.Host) (verify.Report, error) { return verify.Run(ctx, h, options) }
	cmd := selfCheckCommand(a, run, printVerifyReport)
	cmd.Use = "verify"
	cmd.Short = "Test that paddock's security promises hold on this machine"
	cmd.Long = cmd.Short + `.

The test runs a probe in a real sandbox, against decoy files and listeners. It uses a
temporary home directory, and none of your paddock.mod files. The exit status is 0 if
all promises hold, 1 if one does not, and 125 if the test cannot run.`
	cmd.Flags().StringVar(&options.Level, "level", "", "the `LEVEL` to test: strict, standard (the default) or none (no sandbox, so the test must fail)")
	cmd.Flags().StringVar(&options.Wall, "wall", "", "the `WALL` to test: native, bwrap, docker, vm or kubernetes (default: the first that works)")
	cmd.Flags().StringVar(&options.Image, "image", "", "run the test on this `IMAGE`")
	return cmd
}

func printVerifyReport(w io.Writer, report verify.Report) (passed bool) {
	if report.Wall != "" {
		fmt.Fprintf(w, "behind the %s wall:\n", report.Wall)
	}
	for _, promise := range report.Promises {
		if promise.OK {
			fmt.Fprintf(w, "ok      %-16s %s (%d checks)\n", promise.Name, promise.Statement, len(promise.Checks))
			continue
		}
		var failed []string
		for _, check := range promise.Checks {
			if !check.OK {
				failed = append(failed, check.Name)
			}
		}
		fmt.Fprintf(w, "FAILED  %-16s not true: %s\n", promise.Name, strings.Join(failed, "; "))
	}
	return report.OK
}

// selfCheckCommand builds a verb that runs check and prints its report. The format function writes the report as text,
// and reports whether it passed. A report that did not pass gives exit status 1.
func selfCheckCommand[R doctor.Report | verify.Report](application *app, check func(context.Context, host.Host) (R, error), format func(io.Writer, R) bool) *cobra.Command {
	cmd := &cobra.Command{Args: argsBetween(0, 0)}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := trial.UserHost()
		if err != nil {
			return err
		}
		// A check is short, so a signal is held back until the check has finished and cleaned up.
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
		report, err := check(cmd.Context(), h)
		signal.Stop(signals)
		if len(signals) > 0 {
			received := <-signals
			application.status = 128 + int(received.(syscall.Signal))
			return nil
		}
		if err != nil {
			return err
		}
		var text strings.Builder
		passed := format(&text, report)
		if !passed {
			application.status = 1
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), text.String())
		return err
	}
	return cmd
}
