package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// ErrChangedSince reports a path that an undo skips because it is no longer as the sandbox left it.
var ErrChangedSince = errors.New("you have changed it since")

// ErrNotEmpty reports a new directory that an undo cannot remove.
var ErrNotEmpty = errors.New("it holds files that are not the sandbox's")

// Check returns nil for a change that can be taken back, and otherwise the reason. done says that the old version is there already.
func Check(root *safefs.Dir, c Change) (done bool, err error) {
	if c.Overtaken {
		return false, ErrChangedSince
	}
	present, err := presentVersion(root, c.Path)
	stillNewDirectory := present.Info().IsDir() && c.New.Info().IsDir() && !c.Old.Info().IsDir()
	switch {
	case err != nil:
		return false, err
	case !c.New.isUnchangedIn(present) && present.Same(c.Old):
		return true, nil
	case !c.New.isUnchangedIn(present) && !stillNewDirectory:
		return false, ErrChangedSince
	case c.Old.Info().IsRegular() && c.Old.Kept == "":
		return false, ErrNotKept
	}
	return false, nil
}

func presentVersion(root *safefs.Dir, path string) (Version, error) {
	info, err := root.StatPath(path)
	if err != nil || !info.IsFile() {
		return versionOf(info), err
	}
	c, err := root.ReadPath(path)
	if err != nil || c == nil {
		return versionOf(info), nil // An unreadable file is compared by its size and time.
	}
	defer c.Close()
	return versionOfContent(c), nil
}

// Undo reverts changes through w, which keeps what they replace. It calls skipped for each change that it cannot revert.
// An interrupted Undo can be run again.
func Undo(ctx context.Context, root *safefs.Dir, changes []Change, w *Writer, skipped func(Change, error)) error {
	u := undoer{root: root, w: w}
	var steps []Change
	for _, c := range changes {
		done, err := Check(root, c)
		if err != nil {
			skipped(c, err)
		} else if !done {
			steps = append(steps, c)
		}
	}
	failed := map[string]bool{}
	run := func(c Change, step func(Target, Change) error) {
		if ctx.Err() != nil || failed[c.Path] {
			return
		}
		if err := u.withTarget(c, step); err != nil {
			failed[c.Path] = true
			skipped(c, err)
		}
	}
	for _, c := range slices.Backward(steps) {
		if c.New.Info().Exists() && (!c.Old.Info().Exists() || c.Old.Info().IsDir() != c.New.Info().IsDir()) {
			run(c, u.remove)
		}
	}
	for _, c := range steps {
		if c.Old.Info().Exists() {
			run(c, u.restore)
		}
	}
	for _, c := range slices.Backward(steps) {
		if c.Old.Info().IsDir() {
			run(c, u.restoreMode)
		}
	}
	return ctx.Err()
}

type undoer struct {
	root *safefs.Dir
	w    *Writer
}

// withTarget calls step with the change's directory open and writable.
func (u undoer) withTarget(c Change, step func(Target, Change) error) error {
	parent, name := safefs.Split(c.Path)
	dir, err := u.root.Walk(parent, c.Old.Info().Exists())
	if safefs.IsGone(err) {
		return ErrChangedSince
	} else if err != nil {
		return err
	}
	defer dir.Close()
	defer dir.GrantOwner(0o700)()
	present, err := dir.Stat(name)
	if err != nil {
		return err
	}
	return step(Target{Location: safefs.Location{Dir: dir, Name: name}, Path: c.Path, Bulk: c.Bulk, Secret: c.Secret, Present: safefs.Expected{Info: present, EvenIfOpen: true}}, c)
}

func (u undoer) remove(t Target, _ Change) error {
	if !t.Present.IsDir() {
		return u.w.Remove(t)
	}
	err := u.w.RemoveDir(t)
	if safefs.IsNotEmpty(err) {
		return ErrNotEmpty
	}
	return err
}

func (u undoer) restore(t Target, c Change) error {
	old := c.Old.Info()
	// The time is now, so that a build that goes by times sees the change.
	old.Mtime = time.Now().UnixNano()
	switch {
	case old.IsDir() && t.Present.IsDir():
		return nil
	case old.IsDir():
		old.Mode |= 0o700
		return u.w.Mkdir(t, old)
	case old.IsLink():
		return u.w.Put(t, &safefs.Content{Info: old, Data: []byte(c.Old.Link)})
	}
	content, err := c.Old.keptContent()
	if err != nil {
		return err
	}
	defer content.Close()
	content.Mode, content.Mtime = old.Mode, old.Mtime
	return u.w.put(t, content, c.Old.Kept)
}

func (u undoer) restoreMode(t Target, c Change) error {
	if !t.Present.IsDir() || t.Present.Perm() == c.Old.Info().Perm() {
		return nil
	}
	return u.w.ChmodDir(t, c.Old.Info().Perm())
}
