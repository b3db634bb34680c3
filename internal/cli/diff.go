package cli

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/paddock-sandbox/paddock/internal/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/review"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

func diffCommand() *cobra.Command {
	var (
		name          string
		stat, noPager bool
	)
	cmd := &cobra.Command{
		Use:   "diff [CHECKPOINT] [flags] [-- PATH...]",
		Short: "Show what has changed since a checkpoint, and first what will run on your machine",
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
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := here()
		if err != nil {
			return err
		}
		checkpoints, ws, err := p.checkpoints(name)
		if err != nil {
			return err
		}
		report, err := changesSince(cmd, checkpoints, ws, args)
		if err != nil {
			return err
		}
		notify(strings.Join(report.Checkpoint.Notices(), "\n"))
		terminal := term.IsTerminal(int(os.Stdout.Fd()))
		style := review.Style{Terminal: terminal, Colour: terminal && p.host.Getenv("NO_COLOR") == "" && p.host.Getenv("TERM") != "dumb"}
		write := func(w io.Writer) error { return report.Patch(w, style) }
		switch {
		case *asJSON:
			return report.JSON(os.Stdout)
		case report.Empty():
			notify("nothing has changed since " + report.Checkpoint.String())
			return nil
		case stat:
			write = func(w io.Writer) error { return report.Stat(w, style) }
		}
		notify("since " + report.Checkpoint.String())
		if !terminal || noPager {
			return write(os.Stdout)
		}
		p.host.Untrusted = append([]string{ws.Root, p.store.State}, ws.GitDirs...)
		return review.Page(cmd.Context(), p.host, os.Stdout, write)
	}
	return cmd
}

func changesSince(cmd *cobra.Command, checkpoints *checkpoint.Store, ws workspace.Workspace, args []string) (*review.Report, error) {
	var paths []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, paths = args[:dash], args[dash:]
	}
	if len(args) > 1 {
		return nil, hint.With(errors.New("diff takes one checkpoint"), "paths go after --")
	}
	paths, err := fromTop(ws, paths)
	if err != nil {
		return nil, err
	}
	defer checkpoints.ShowProgress("comparing")()
	from, err := checkpoints.Find(strings.Join(args, ""))
	if err != nil {
		return nil, err
	}
	return review.Since(cmd.Context(), checkpoints, ws.Root, from, paths)
}
