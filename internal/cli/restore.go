package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

func restoreCommand() *cobra.Command {
	var sandboxName string
	cmd := &cobra.Command{
		Use:   "restore [PATH]",
		Short: "List the files in quarantine, or accept one into the project",
		Long: `List the files in quarantine, or accept one into the project.

When a sandbox changes a protected file, paddock keeps the change in quarantine
instead of applying it. Read it with paddock diff. Then give its PATH to apply it, or
a directory to apply everything below that. With no PATH, this lists the quarantine.`,
		Example: `  paddock restore
  paddock restore .vscode/tasks.json`,
		Args: argsBetween(0, 1),
	}
	addSandboxNameFlag(cmd, &sandboxName)
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withEnvironment(func(cmd *cobra.Command, args []string, env environment) error {
		identity, err := env.identify(sandboxName)
		if err != nil {
			return err
		}
		// If the sandbox was destroyed, opening it brings back the quarantine that was kept.
		box, err := identity.Open(env.store)
		if err != nil {
			return err
		}
		items, err := env.listQuarantine(cmd.Context(), box)
		if err == nil && len(args) == 1 {
			items, err = env.restorePath(cmd.Context(), identity.Workspace, box, items, args[0])
		}
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSONLine(cmd.OutOrStdout(), items)
		case len(args) == 0:
			return printQuarantine(cmd.OutOrStdout(), identity.Workspace, items)
		}
		for _, item := range items {
			notify("restored " + msg.Escape(item.Path))
		}
		return nil
	})
	return cmd
}

// listQuarantine lists the sandbox's quarantine. It first recovers the changes of killed runs, because some of those
// may end up in quarantine.
func (env environment) listQuarantine(ctx context.Context, box store.Sandbox) ([]quarantine.Item, error) {
	o, err := sandbox.IdleGateOptions(env.host, env.store, box, string(box.Record.Workspace), "")
	if err != nil {
		return nil, err
	}
	env.recoverWork(ctx, o)
	return quarantine.In(box.Dir).List()
}

// restorePath lands the newest quarantined version of each file at or below the path that the user typed.
func (env environment) restorePath(ctx context.Context, ws workspace.Workspace, box store.Sandbox, items []quarantine.Item, typed string) ([]quarantine.Item, error) {
	path := absolutePath(ws, typed)
	// The user may have reached the file through a symlinked directory, so match its real path too.
	realPath := path
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		realPath = filepath.Join(dir, filepath.Base(path))
	}
	items = slices.DeleteFunc(quarantine.Newest(items), func(item quarantine.Item) bool {
		return !host.Within(path, item.Path) && !host.Within(realPath, item.Path)
	})
	if len(items) == 0 || typed == "" {
		return nil, msg.WithHint(fmt.Errorf("%s is not in quarantine", msg.Quote(typed)), "paddock restore lists what is")
	}
	return env.restore(ctx, box, items)
}

// restore lands quarantined items in the workspace, and logs each one. It returns the items that landed, even after an
// error.
func (env environment) restore(ctx context.Context, box store.Sandbox, items []quarantine.Item) ([]quarantine.Item, error) {
	o, err := sandbox.IdleGateOptions(env.host, env.store, box, string(box.Record.Workspace), "before restore")
	if err != nil {
		return nil, err
	}
	landed, lines, err := gate.Restore(ctx, o, items)
	notify(strings.Join(lines, "\n"))
	if failed, ok := errors.AsType[*gate.ItemError](err); ok {
		err = explainRestore(failed)
	}
	for i, item := range landed {
		landed[i].Kept = item.Path
		err = cmp.Or(err, audit.Append(box.Dir, audit.Event{Kind: audit.Guard, Action: "restored", Path: item.Path}))
	}
	return landed, err
}

// explainRestore turns the gate's failure to restore one item into a message with a next step.
func explainRestore(failed *gate.ItemError) error {
	name, kept := msg.Quote(failed.Item.Name()), msg.Quote(failed.Item.Kept)
	switch {
	case errors.Is(failed, fs.ErrExist) && failed.Item.Removed:
		return msg.WithHint(fmt.Errorf("you have changed %s since the sandbox removed it", name), "remove it yourself, if you want it gone")
	case errors.Is(failed, fs.ErrExist):
		return msg.WithHint(fmt.Errorf("%s exists, and is not the version that the sandbox started from", name), "move it away first, or compare it with "+kept)
	}
	return msg.WithHint(fmt.Errorf("restoring %s: %s", name, msg.Escape(failed.Err.Error())), "its content is at "+kept)
}

func printQuarantine(out io.Writer, ws workspace.Workspace, items []quarantine.Item) error {
	if len(items) == 0 {
		notify("nothing is in quarantine")
	}
	for _, item := range items {
		path, _ := filepath.Rel(ws.Dir, item.Path) // Both paths are absolute, so this cannot fail.
		kept := msg.Quote(item.Kept)
		if item.Removed {
			kept = "(removed)"
		}
		if _, err := fmt.Fprintf(out, "%s  %s  %s\n", item.Time.Local().Format(time.DateTime), msg.Quote(path), kept); err != nil {
			return err
		}
	}
	return nil
}
