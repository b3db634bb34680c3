package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/console"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/supervisor"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

func undoCommand() *cobra.Command {
	var sandbox string
	var yes bool
	cmd := &cobra.Command{
		Use:   "undo [CHECKPOINT] [-- PATH...]",
		Short: "Put the project's files and git state back as a checkpoint has them",
		Long: "Put the project's files and git state back as a checkpoint has them; with PATH, only those files.\n" +
			"It shows what it will do, asks, and takes a checkpoint first. Ignored and masked files are left alone.",
		RunE: func(cmd *cobra.Command, args []string) error {
			var paths []string
			dash := cmd.ArgsLenAtDash()
			if dash >= 0 {
				args, paths = args[:dash], args[dash:]
			}
			// An empty variable in a script must not widen an undo to everything.
			if len(args) > 1 || len(args) == 1 && args[0] == "" || dash >= 0 && len(paths) == 0 {
				return hint.With(errors.New("undo takes one checkpoint at most, and one path or more after --"), "write paddock undo [CHECKPOINT] [-- PATH...]")
			}
			return undo(cmd, sandbox, strings.Join(args, ""), paths, yes)
		},
	}
	addSandboxName(cmd, &sandbox)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func undo(cmd *cobra.Command, sandbox, name string, paths []string, yes bool) error {
	p, err := here()
	if err != nil {
		return err
	}
	points, ws, err := p.checkpoints(sandbox)
	if err != nil {
		return err
	}
	u := checkpoint.Undo{Default: name == ""}
	if u.Paths, err = fromTop(ws, paths); err != nil {
		return err
	}
	release, err := supervisor.Still(p.host, p.store, ws.Root, notify)
	if err != nil {
		return err
	}
	release()

	var changes checkpoint.Changes
	stop := points.ShowProgress("comparing")
	if u.To, err = points.Find(name); err == nil {
		changes, err = points.Preview(cmd.Context(), u)
	}
	if stop(); err != nil {
		return err
	} else if changes.Empty() {
		notify("nothing to undo since " + u.To.String())
		return nil
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Back to %s:\n  %s\n", u.To, strings.Join(changes.Plan(), "\n  "))
	if !yes {
		if err := confirmUndo(); err != nil {
			return err
		}
	}

	// The question may have been open for long.
	if release, err = supervisor.Still(p.host, p.store, ws.Root, notify); err != nil {
		return err
	}
	defer release()
	stop = points.ShowProgress("undoing")
	outcome, err := points.Undo(cmd.Context(), u)
	stop()
	for _, line := range outcome.Notices() {
		notify(line)
	}
	if outcome.Before.ID != 0 {
		notify(fmt.Sprintf("to take this undo back: paddock undo %d", outcome.Before.ID))
	}
	if err == nil && len(outcome.Failed) > 0 {
		return hint.With(fmt.Errorf("%s could not be taken back", counted(len(outcome.Failed), "path")), "move away what is there, and run the command again")
	}
	return err
}

func confirmUndo() error {
	switch yes, err := console.Confirm("Go on?"); {
	case errors.Is(err, console.ErrNoTerminal):
		return hint.With(fmt.Errorf("an undo must be confirmed, and %w", err), "add --yes")
	case err == nil && !yes:
		return hint.With(errors.New("nothing was undone"), "to take back only some files, name them: paddock undo -- PATH")
	default:
		return err
	}
}

// fromTop turns the paths that the user typed into paths from the workspace's top. They need not exist.
func fromTop(ws workspace.Workspace, typed []string) (paths []string, _ error) {
	for _, word := range typed {
		path := filepath.Clean(word)
		if !filepath.IsAbs(path) {
			path = filepath.Join(ws.Dir, path)
		}
		// The workspace may have been named through a link.
		for dir := path; dir != "/" && !host.Within(ws.Root, path); dir = filepath.Dir(dir) {
			if target, err := filepath.EvalSymlinks(dir); err == nil && target == ws.Root {
				path = ws.Root + path[len(dir):]
			}
		}
		if word == "" || !host.Within(ws.Root, path) {
			return nil, hint.With(fmt.Errorf("%s is not in the workspace, %s", text.Quote(word), text.Escape(ws.Root)), "name a path in it")
		}
		paths = append(paths, strings.TrimPrefix(path[len(ws.Root):], "/"))
	}
	return paths, nil
}
