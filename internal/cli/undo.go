package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
)

func undoCommand() *cobra.Command {
	var sandbox string
	var yes bool
	cmd := &cobra.Command{
		Use:   "undo [CHECKPOINT] [-- PATH...]",
		Short: "Take back what sandboxes have changed, or drop what waits for review",
		Long: "Take back what sandboxes have changed since a checkpoint, in files and in git; with PATH, only those files.\n" +
			"Your own changes stay. It shows what it will do, asks, and keeps what it replaces.\n" +
			"While changes wait for review, it drops those. To a checkpoint that was taken by hand, it takes back everything.",
		RunE: func(cmd *cobra.Command, args []string) error {
			var paths []string
			dash := cmd.ArgsLenAtDash()
			if dash >= 0 {
				args, paths = args[:dash], args[dash:]
			}
			// An empty variable in a script must not widen an undo to everything.
			if len(args) > 1 || len(args) == 1 && args[0] == "" || dash >= 0 && len(paths) == 0 {
				return msg.WithHint(errors.New("undo takes one checkpoint at most, and one path or more after --"), "write paddock undo [CHECKPOINT] [-- PATH...]")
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
	pr, err := p.project(cmd.Context(), sandbox)
	if err != nil {
		return err
	}
	u := checkpoint.Undo{Default: name == ""}
	if u.Paths, err = fromTop(pr.Workspace, paths); err != nil {
		return err
	}
	release, err := supervisor.Still(p.store, pr.Root, notify)
	if err != nil {
		return err
	}
	release()
	plan, err := planUndo(cmd.Context(), pr, name, &u)
	if err != nil || plan == "" {
		return err
	}
	fmt.Fprint(cmd.OutOrStdout(), plan)
	if !yes {
		if err := confirmUndo(); err != nil {
			return err
		}
	}
	// The question may have been open for long.
	if release, err = supervisor.Still(p.store, pr.Root, notify); err != nil {
		return err
	}
	defer release()
	return carryOutUndo(cmd.Context(), pr, u)
}

// planUndo returns what an undo would do, as text, or "" if that is nothing. It sets u.To, unless all is about dropping changes.
func planUndo(ctx context.Context, pr project, name string, u *checkpoint.Undo) (plan string, _ error) {
	defer pr.checkpoints.ShowProgress("comparing")()
	held, err := gate.ListHeld(ctx, pr.gate)
	if err != nil {
		return "", err
	}
	waiting, err := diff.Waiting(pr.Root, held, u.Paths)
	if err != nil {
		return "", err
	}
	if !waiting.IsZero() {
		plan = "Changes that wait for review:\n  " + strings.Join(waiting.DropPlan(), "\n  ") + "\n"
	}
	if plan == "" && !held.IsEmpty() && len(u.Paths) == 0 {
		plan = "Changes that wait for review:\n  drop     empty directories that were made or removed\n"
	}
	if name == "" && !held.IsEmpty() {
		if plan == "" {
			notify("nothing waits for review there")
		}
		return plan, nil
	}
	if u.To, err = pr.find(name); err != nil {
		return "", err
	}
	changes, err := pr.checkpoints.Preview(ctx, *u)
	switch {
	case err != nil:
		return "", err
	case !changes.Empty():
		return fmt.Sprintf("%sBack to %s:\n  %s\n", plan, u.To, strings.Join(changes.Plan(), "\n  ")), nil
	case plan == "":
		notify(strings.Join(append([]string{"nothing to undo since " + u.To.String()}, changes.Plan()...), "\n  "))
	}
	return plan, nil
}

func carryOutUndo(ctx context.Context, pr project, u checkpoint.Undo) error {
	// The copies come first: git's marks on what is in quarantine must be gone before the index goes back.
	since := time.Now()
	if u.To.ID != 0 {
		since = u.To.Time
	}
	for _, box := range pr.sandboxes() {
		o := pr.gate
		o.Box = box
		lines, err := gate.Drop(ctx, o, u.Paths, since)
		notify(strings.Join(lines, "\n"))
		if err != nil {
			return err
		}
	}
	if u.To.ID == 0 {
		return nil
	}
	stop := pr.checkpoints.ShowProgress("undoing")
	outcome, err := pr.checkpoints.Undo(ctx, u)
	stop()
	notify(strings.Join(outcome.Notices(), "\n"))
	if outcome.Before.ID != 0 {
		notify(fmt.Sprintf("to take this undo back: paddock undo %d%s", outcome.Before.ID, pr.gate.Pick))
	}
	if err == nil && len(outcome.Failed) > 0 {
		return msg.WithHint(fmt.Errorf("%s could not be taken back", counted(len(outcome.Failed), "path")), "move away what is there, and run the command again")
	}
	return err
}

func confirmUndo() error {
	switch yes, err := console.Confirm("Go on?"); {
	case errors.Is(err, console.ErrNoTerminal):
		return msg.WithHint(fmt.Errorf("an undo must be confirmed, and %w", err), "add --yes")
	case err == nil && !yes:
		return msg.WithHint(errors.New("nothing was undone"), "to take back only some files, name them: paddock undo -- PATH")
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
			return nil, msg.WithHint(fmt.Errorf("%s is not in the workspace, %s", msg.Quote(word), msg.Escape(ws.Root)), "name a path in it")
		}
		paths = append(paths, strings.TrimPrefix(path[len(ws.Root):], "/"))
	}
	return paths, nil
}
