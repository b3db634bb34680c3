package cli

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
)

func diffCommand() *cobra.Command {
	var (
		name          string
		stat, noPager bool
	)
	cmd := &cobra.Command{
		Use:   "diff [CHECKPOINT] [flags] [-- PATH...]",
		Short: "Show what sandboxes have changed, first what will run on your machine, and what has not landed",
		Example: `  paddock diff
  paddock diff --stat
  paddock diff 3 -- src > src.patch`,
		DisableFlagsInUseLine: true,
	}
	addSandboxName(cmd, &name)
	cmd.Flags().BoolVar(&stat, "stat", false, "print one line for each file")
	cmd.Flags().BoolVar(&noPager, "no-pager", false, "print straight to the terminal")
	asJSON := addJSON(cmd)
	cmd.MarkFlagsMutuallyExclusive("stat", "json")
	cmd.RunE = withPlace(func(cmd *cobra.Command, args []string, p place) error {
		pr, err := p.project(cmd.Context(), name)
		if err != nil {
			return err
		}
		report, err := changesSince(cmd, pr, args)
		if err != nil {
			return err
		}
		notify(strings.Join(report.Checkpoint.Notices(), "\n"))
		terminal := term.IsTerminal(int(os.Stdout.Fd()))
		style := p.terminalStyle(terminal)
		write := func(w io.Writer) error { return report.Patch(w, style) }
		switch {
		case *asJSON:
			return report.JSON(os.Stdout)
		case report.Empty() && report.Checkpoint.ID == 0:
			notify("no file has changed there")
			return nil
		case report.Empty():
			notify("nothing has changed since " + report.Checkpoint.String())
			return nil
		case stat:
			write = func(w io.Writer) error { return report.Stat(w, style) }
		}
		if !report.IsZero() {
			notify("since " + report.Checkpoint.String())
		}
		if !terminal || noPager {
			return write(os.Stdout)
		}
		p.host.Untrusted = append([]string{pr.Root, p.store.State}, pr.GitDirs...)
		return diff.Page(cmd.Context(), p.host, os.Stdout, write)
	})
	return cmd
}

func (p place) terminalStyle(terminal bool) diff.Style {
	return diff.Style{Terminal: terminal, Colour: terminal && p.host.Getenv("NO_COLOR") == "" && p.host.Getenv("TERM") != "dumb"}
}

func changesSince(cmd *cobra.Command, pr project, args []string) (*diff.Report, error) {
	var paths []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, paths = args[:dash], args[dash:]
	}
	if len(args) > 1 {
		return nil, msg.WithHint(errors.New("diff takes one checkpoint"), "paths go after --")
	}
	paths, err := fromTop(pr.Workspace, paths)
	if err != nil {
		return nil, err
	}
	defer pr.checkpoints.ShowProgress("comparing")()
	held, err := gate.ListHeld(cmd.Context(), pr.gate)
	if err != nil {
		return nil, err
	}
	refused, err := pr.quarantined()
	if err != nil {
		return nil, err
	}
	// While changes wait for review, they are what the user is after.
	var from checkpoint.Checkpoint
	if held.IsEmpty() || len(args) > 0 {
		from, err = pr.find(strings.Join(args, ""))
	}
	if err != nil && (!errors.Is(err, checkpoint.ErrNone) || refused.IsEmpty()) {
		return nil, err
	}
	report, err := diff.Since(cmd.Context(), pr.checkpoints, pr.Root, from, paths)
	if err != nil {
		return nil, err
	}
	if report.Held, err = diff.Waiting(pr.Root, held, paths); err != nil {
		return nil, err
	}
	report.Quarantined, err = diff.Waiting(pr.Root, refused, paths)
	return report, err
}
