package gate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// A Difference is a change by the sandbox that has not landed.
type Difference struct {
	Path string
	// Bulk is the dependency or build directory that holds the path, if any.
	Bulk string
	// Reason says why the change is in quarantine, if it is.
	Reason string
	// Old returns the user's version, and New the sandbox's. Each returns nil if that side has nothing, and no data for
	// a directory. Old never returns a secret: it scrubs the file, or else fails with ErrSecret.
	Old, New func() (*safefs.Content, error)
}

// ErrSecret reports a file of the user's that must not be shown, because a diff is often given to an agent.
var ErrSecret = errors.New("your version holds a secret")

// readPath reads the file at a path below top. For a directory it returns only the Info, and for a missing file nil.
func readPath(top, path string) (*safefs.Content, error) {
	dir, err := safefs.OpenDir(top)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if info, err := dir.StatPath(path); err == nil && info.IsDir() {
		return &safefs.Content{Info: info}, nil
	}
	return dir.ReadPath(path)
}

// difference describes the change to a path. isSecret says that the user's version is a secret whatever its name, and
// inside reads the sandbox's version.
func (g *Gate) difference(path string, isSecret bool, inside func() (*safefs.Content, error)) Difference {
	kind := g.rules.Secret(path, false)
	return Difference{Path: path, New: inside, Old: func() (*safefs.Content, error) {
		users, err := readPath(g.Root, path)
		if users == nil || !users.IsRegular() || kind == secrets.None && !isSecret {
			return users, err
		}
		defer users.Close()
		if kind == secrets.Scrubbed && users.InMemory() {
			if shown, ok := secrets.Scrub(path, users.Data, g.Box.StandIn); ok {
				return users.WithData(shown), nil
			}
		}
		return nil, ErrSecret
	}}
}

// ListQuarantined returns the newest version of each path in the quarantine of o.Box, as a change to the user's files.
func ListQuarantined(o Options) ([]Difference, error) {
	items, err := quarantine.In(o.Box.Dir).List()
	var found []Difference
	for _, item := range quarantine.Newest(items) {
		if !item.WasMoved() {
			found = append(found, DifferenceOf(o, item))
		}
	}
	return found, err
}

// DifferenceOf returns an item of the quarantine of o.Box as a change to the user's files.
func DifferenceOf(o Options, item quarantine.Item) Difference {
	g := &Gate{Options: o, rules: rules.New(spec.Guards{}, rules.Found{})}
	d := g.difference(item.Name(), item.Reason == reasonSecret, item.Content)
	d.Reason = item.Reason
	return d
}

// Restore lands items from the quarantine of o.Box, and keeps what they replace in the journal. It stops with
// fs.ErrExist at an item whose path the user has changed since. It returns the items that have landed, and messages for the user.
func Restore(ctx context.Context, o Options, items []quarantine.Item) (landed []quarantine.Item, lines []string, err error) {
	landed, err = landItems(o, items)
	for _, item := range landed {
		if hasStandIns(o.Root, item.Name()) {
			lines = append(lines, "warning: "+msg.Quote(item.Name())+" has stand-ins in it, where the sandbox moved a secret or changed what it is used for"+
				"\n  put your values back, or take this back with paddock undo"+o.SandboxFlag)
		}
	}
	// Update the copies that are not in use. The gate of a running sandbox notices the change by itself.
	for _, s := range slotsOf(o.Box) {
		notes, _ := withIdleGate(o, s, func(g *Gate) error {
			if err := g.openRepositories(); err != nil {
				return err
			}
			g.refreshRules()
			for _, item := range landed {
				g.schedule.add(item.Name(), scopeSelf)
			}
			if g.isBusy() {
				g.schedule.add("", scopeCopyTree)
			}
			return g.flush(ctx, passOptions{sandboxStopped: true})
		})
		lines = append(lines, notes...)
	}
	return landed, lines, err
}

// hasStandIns reports whether the file at a path below root contains a stand-in.
func hasStandIns(root, path string) bool {
	c, _ := readPath(root, path)
	defer c.Close()
	return c != nil && bytes.Contains(c.Data, []byte(store.StandInPrefix))
}

// landItems lands the items in order under the workspace's lock, and removes each from the quarantine.
func landItems(o Options, items []quarantine.Item) (landed []quarantine.Item, _ error) {
	unlock, err := o.History.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	segment, err := o.History.Segment()
	if err != nil {
		return nil, err
	}
	w, err := journal.NewWriter(segment)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	kept := quarantine.In(o.Box.Dir)
	for _, item := range items {
		if item.WasMoved() {
			err = kept.Restore(item)
		} else if err = landItem(o, w, item); err == nil {
			err = kept.Remove(item)
		}
		if err != nil {
			return landed, &ItemError{item, err}
		}
		landed = append(landed, item)
	}
	return landed, nil
}

// An ItemError says which item could not be restored.
type ItemError struct {
	Item quarantine.Item
	Err  error
}

func (e *ItemError) Error() string { return fmt.Sprintf("restoring %s: %v", e.Item.Name(), e.Err) }

func (e *ItemError) Unwrap() error { return e.Err }

// landItem writes one item to the user's files. In a scrubbed file, it puts the user's secrets back in place of their stand-ins.
func landItem(o Options, w *journal.Writer, item quarantine.Item) error {
	t, err := makeTarget(o.Root, w, item.Name())
	if err != nil {
		return err
	}
	defer t.Dir.Close()
	t.Secret = item.Reason == reasonSecret
	users, err := t.Dir.ReadPath(t.Name)
	if err != nil {
		return err
	}
	defer users.Close()
	inside, err := item.Content()
	if err != nil {
		return err
	}
	defer inside.Close()
	switch {
	case t.Present.Exists() && (users == nil || !item.Replaces(users)):
		return fs.ErrExist
	case inside == nil && users == nil:
		return nil
	case inside == nil:
		return w.Remove(t)
	}
	kind := secrets.ByName(rules.Fold(t.Path), false, false)
	if kind == secrets.Scrubbed && users != nil && users.IsRegular() && users.InMemory() && inside.IsRegular() && inside.InMemory() {
		inside = users.WithData(secrets.Unscrub(t.Path, inside.Data, users.Data, o.Box.StandIn))
	}
	inside.Mtime = time.Now().UnixNano()
	return w.Put(t, inside)
}

// makeTarget opens the directory that holds a path, and creates missing directories on the way through w. The caller
// must close the target's Dir.
func makeTarget(root string, w *journal.Writer, path string) (journal.Target, error) {
	parent, name := safefs.Split(path)
	t := journal.Target{Location: safefs.Location{Name: name}, Path: path}
	var err error
	if parent == "" {
		t.Dir, err = safefs.OpenDir(root)
	} else {
		t.Dir, err = makeDir(root, w, parent)
	}
	if err != nil {
		return t, err
	}
	t.Present.Info, err = t.Dir.Stat(name)
	if err != nil {
		t.Dir.Close()
	}
	return t, err
}

// makeDir opens the directory at path. If it is missing, makeDir creates it through w with its parent's mode.
func makeDir(root string, w *journal.Writer, path string) (*safefs.Dir, error) {
	t, err := makeTarget(root, w, path)
	if err != nil {
		return nil, err
	}
	defer t.Dir.Close()
	if !t.Present.Exists() {
		like, err := t.Dir.Stat(".")
		if err == nil {
			err = w.Mkdir(t, like)
		}
		if err != nil {
			return nil, err
		}
	}
	return t.Dir.Sub(t.Name)
}
