package cli

import (
	"cmp"
	"context"
	"encoding/json"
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
	var asJSON bool
	var name string
	cmd := &cobra.Command{
		Use:   "restore [PATH]",
		Short: "Land what is in quarantine at or below a path, or list what is there",
		Args:  takes(0, 1),
	}
	addSandboxName(cmd, &name)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = withPlace(func(cmd *cobra.Command, args []string, p place) error {
		who, err := p.identify(name)
		if err != nil {
			return err
		}
		// Opening it brings back what was kept of one that was destroyed.
		box, err := who.Open(p.store)
		if err != nil {
			return err
		}
		items, err := p.listQuarantine(cmd.Context(), box)
		if err == nil && len(args) == 1 {
			items, err = p.restorePath(cmd.Context(), who.Workspace, box, items, args[0])
		}
		switch {
		case err != nil:
			return err
		case asJSON:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(items)
		case len(args) == 0:
			return printQuarantine(cmd.OutOrStdout(), who.Workspace, items)
		}
		for _, item := range items {
			notify("restored " + msg.Escape(item.Path))
		}
		return nil
	})
	return cmd
}

// listQuarantine first lands what killed runs have left, since some of that may belong there.
func (p place) listQuarantine(ctx context.Context, box store.Sandbox) ([]quarantine.Item, error) {
	o, err := sandbox.IdleGate(p.host, p.store, box, string(box.Record.Workspace), "")
	if err != nil {
		return nil, err
	}
	p.landLeftWork(ctx, o)
	return quarantine.In(box.Dir).List()
}

// restorePath lands the newest version of each path at or below the one that was typed.
func (p place) restorePath(ctx context.Context, ws workspace.Workspace, box store.Sandbox, items []quarantine.Item, typed string) ([]quarantine.Item, error) {
	path := filepath.Clean(typed)
	if !filepath.IsAbs(path) {
		path = filepath.Join(ws.Dir, path)
	}
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	items = slices.DeleteFunc(quarantine.Newest(items), func(item quarantine.Item) bool {
		return !host.Within(path, item.Path) && (dir == "" || !host.Within(filepath.Join(dir, filepath.Base(path)), item.Path))
	})
	if len(items) == 0 || typed == "" {
		return nil, msg.WithHint(fmt.Errorf("%s is not in quarantine", msg.Quote(typed)), "paddock restore lists what is")
	}
	return p.restore(ctx, box, items)
}

func (p place) restore(ctx context.Context, box store.Sandbox, items []quarantine.Item) ([]quarantine.Item, error) {
	o, err := sandbox.IdleGate(p.host, p.store, box, string(box.Record.Workspace), "before restore")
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

func explainRestore(failed *gate.ItemError) error {
	name, kept := msg.Quote(failed.Item.Name()), msg.Quote(failed.Item.Kept)
	switch {
	case errors.Is(failed, fs.ErrExist) && failed.Item.Removed:
		return msg.WithHint(fmt.Errorf("you have changed %s since the sandbox removed it", name), "remove it yourself, if you want it gone")
	case errors.Is(failed, fs.ErrExist):
		return msg.WithHint(fmt.Errorf("%s exists, and is not the version that the sandbox's was to replace", name), "move it away first, or compare it with "+kept)
	}
	return msg.WithHint(fmt.Errorf("restoring %s: %s", name, msg.Escape(failed.Err.Error())), "its content is at "+kept)
}

func printQuarantine(out io.Writer, ws workspace.Workspace, items []quarantine.Item) error {
	if len(items) == 0 {
		notify("nothing is in quarantine")
	}
	for _, item := range items {
		path, _ := filepath.Rel(ws.Dir, item.Path) // both are absolute, so it cannot fail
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
