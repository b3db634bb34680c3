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

// A Difference is a change of the sandbox's that has not landed.
type Difference struct {
	Path string
	// Bulk is the dependency or build directory that holds it, and Reason why it is in quarantine, if either holds.
	Bulk, Reason string
	// Old and New return nil for a side with nothing, and no data for a directory. Old has no secret in it, and fails with ErrSecret where that cannot be.
	Old, New func() (*safefs.Content, error)
}

// ErrSecret reports a file of the user's that is not to be shown, since a diff is often given to an agent.
var ErrSecret = errors.New("your version holds a secret")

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

// Restore lands items of the quarantine of o.Box, and keeps what they replace. It fails with fs.ErrExist for an item whose path
// the user has changed since. It returns those that have landed, and lines for the user.
func Restore(ctx context.Context, o Options, items []quarantine.Item) (landed []quarantine.Item, lines []string, err error) {
	landed, err = landItems(o, items)
	for _, item := range landed {
		if c, _ := readPath(o.Root, item.Name()); c != nil && bytes.Contains(c.Data, []byte(store.StandInPrefix)) {
			lines = append(lines, "warning: "+msg.Quote(item.Name())+" has stand-ins in it, where the sandbox moved a secret or changed what it is used for"+
				"\n  put your values back, or take this back with paddock undo"+o.Pick)
		} else {
			c.Close()
		}
	}
	// A copy that is in use hears of it by itself.
	for _, s := range slotsOf(o.Box) {
		notes, _ := withIdle(o, s, func(g *Gate) error {
			if err := g.openRepositories(); err != nil {
				return err
			}
			g.refreshRules()
			for _, item := range landed {
				g.schedule.now(item.Name(), itself)
			}
			if g.isBusy() {
				g.schedule.now("", copyTree)
			}
			return g.flush(ctx, purpose{idle: true})
		})
		lines = append(lines, notes...)
	}
	return landed, lines, err
}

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

// makeTarget opens the directory of a path, and makes those on the way through w. The caller must close it.
func makeTarget(root string, w *journal.Writer, path string) (journal.Target, error) {
	parent, name := safefs.Split(path)
	t := journal.Target{Spot: safefs.Spot{Name: name}, Path: path}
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
