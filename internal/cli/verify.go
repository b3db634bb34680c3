package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/verify"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func (a *app) verifyCommand() *cobra.Command {
	var o verify.Options
	run := func(ctx context.Context, h host.Host) (verify.Report, error) { return verify.Run(ctx, h, o) }
	cmd := selfCheckCommand(a, run, func(w io.Writer, r verify.Report) bool {
		if r.Wall != "" {
			fmt.Fprintf(w, "behind the %s wall:\n", r.Wall)
		}
		for _, p := range r.Promises {
			var failed []string
			for _, c := range p.Checks {
				if !c.OK {
					failed = append(failed, c.Name)
				}
			}
			if p.OK {
				fmt.Fprintf(w, "ok      %-16s %s (%d checks)\n", p.Name, p.Statement, len(p.Checks))
			} else {
				fmt.Fprintf(w, "FAILED  %-16s not true: %s\n", p.Name, strings.Join(failed, "; "))
			}
		}
		return r.OK
	})
	cmd.Use = "verify"
	cmd.Short = "Test each of paddock's promises on this machine, with decoys"
	cmd.Long = cmd.Short + `.
It uses a made-up home, and none of your paddock.mod files. The status is 0 if all
hold, 1 if one does not, and 125 if the test cannot run.`
	cmd.Flags().StringVar(&o.Level, "level", "", "the `LEVEL` to test: strict, standard (the default) or none, which must fail")
	cmd.Flags().StringVar(&o.Wall, "wall", "", "the `WALL` to test: native, bwrap, docker, vm or kubernetes (default: the first that works)")
	cmd.Flags().StringVar(&o.Image, "image", "", "the `IMAGE` to test it with")
	return cmd
}
