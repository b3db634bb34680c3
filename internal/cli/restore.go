package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/audit"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

func restoreCommand() *cobra.Command {
	var asJSON bool
	var name string
	cmd := &cobra.Command{
		Use:   "restore [PATH]",
		Short: "Put a path back from quarantine, or list what is there",
		Args:  takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ws, box, err := sandboxHere(name)
			if err != nil {
				return err
			}
			items, err := quarantine.In(box.Dir).List()
			if err != nil {
				return err
			}
			if len(args) == 1 {
				item, err := restore(ws, box, items, args[0])
				if err != nil {
					return err
				} else if !asJSON {
					notify("restored " + text.Escape(item.Path))
					return nil
				}
				item.Kept = item.Path
				items = []quarantine.Item{item}
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(items)
			}
			return listQuarantine(cmd.OutOrStdout(), ws, items)
		},
	}
	addSandboxName(cmd, &name)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// sandboxHere opens the sandbox of that name or of this directory, and makes it on first use.
func sandboxHere(name string) (ws workspace.Workspace, box store.Sandbox, err error) {
	p, err := here()
	if err != nil {
		return ws, box, err
	}
	who, err := p.identify(name)
	if err != nil {
		return ws, box, err
	}
	box, err = who.Open(p.store)
	return who.Workspace, box, err
}

// restore puts back the newest version of a path.
func restore(ws workspace.Workspace, box store.Sandbox, items []quarantine.Item, typed string) (quarantine.Item, error) {
	path := filepath.Clean(typed)
	if !filepath.IsAbs(path) {
		path = filepath.Join(ws.Dir, path)
	}
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	for _, item := range slices.Backward(items) {
		if item.Path != path && item.Path != filepath.Join(dir, filepath.Base(path)) {
			continue
		}
		err := workspace.Restore(box.Dir, item)
		if errors.Is(err, fs.ErrExist) {
			return item, hint.With(fmt.Errorf("%s exists, and restore overwrites nothing", typed), "move it away first, or compare it with "+item.Kept)
		} else if err != nil {
			return item, hint.With(fmt.Errorf("restoring %s: %w", typed, err), "its content is at "+item.Kept)
		}
		return item, audit.Append(box.Dir, audit.Event{Kind: audit.Guard, Action: "restored", Path: item.Path})
	}
	return quarantine.Item{}, hint.With(fmt.Errorf("%s is not in quarantine", typed), "paddock restore lists what is, in the directory where the run started")
}

func listQuarantine(out io.Writer, ws workspace.Workspace, items []quarantine.Item) error {
	if len(items) == 0 {
		notify("nothing is in quarantine")
	}
	for _, item := range items {
		path, _ := filepath.Rel(ws.Dir, item.Path) // both are absolute, so it cannot fail
		if _, err := fmt.Fprintf(out, "%s  %s  %s\n", item.Time.Local().Format(time.DateTime), text.Quote(path), text.Quote(item.Kept)); err != nil {
			return err
		}
	}
	return nil
}
