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
func Check(root *safefs.Dir, change Change) (done bool, err error) {
	if change.Overtaken {
		return false, ErrChangedSince
	}
	present, err := presentVersion(root, change.Path)
	if err != nil {
		return false, err
	}
	changedSince := !change.New.isUnchangedIn(present)
	// A directory that the sandbox created can be removed even if its mode has changed since.
	stillNewDirectory := present.Info().IsDir() && change.New.Info().IsDir() && !change.Old.Info().IsDir()
	switch {
	case changedSince && present.Same(change.Old):
		return true, nil
	case changedSince && !stillNewDirectory:
		return false, ErrChangedSince
	case change.Old.Info().IsRegular() && change.Old.Kept == "":
		return false, ErrNotKept
	}
	return false, nil
}

func presentVersion(root *safefs.Dir, path string) (Version, error) {
	info, err := root.StatPath(path)
	if err != nil || !info.IsFile() {
		return versionOf(info), err
	}
	content, err := root.ReadPath(path)
	if err != nil || content == nil {
		return versionOf(info), nil // An unreadable file is compared by its size and time.
	}
	defer content.Close()
	return versionOfContent(content), nil
}

// Undo reverts changes through writer, which keeps what they replace. It calls skipped for each change that it cannot revert.
// An interrupted Undo can be run again.
func Undo(ctx context.Context, root *safefs.Dir, changes []Change, writer *Writer, skipped func(Change, error)) error {
	undo := undoer{root: root, writer: writer}
	var steps []Change
	for _, change := range changes {
		done, err := Check(root, change)
		if err != nil {
			skipped(change, err)
		} else if !done {
			steps = append(steps, change)
		}
	}
	failed := map[string]bool{}
	run := func(change Change, step func(Target, Change) error) {
		if ctx.Err() != nil || failed[change.Path] {
			return
		}
		if err := undo.withTarget(change, step); err != nil {
			failed[change.Path] = true
			skipped(change, err)
		}
	}
	// First remove what is new or in the way, children before their directory.
	for _, change := range slices.Backward(steps) {
		before, after := change.Old.Info(), change.New.Info()
		changesType := before.IsDir() != after.IsDir()
		if after.Exists() && (!before.Exists() || changesType) {
			run(change, undo.remove)
		}
	}
	// Then put back the old versions, each directory before its children.
	for _, change := range steps {
		if change.Old.Info().Exists() {
			run(change, undo.restore)
		}
	}
	// Directories get their modes last, because a mode may forbid writing in them.
	for _, change := range slices.Backward(steps) {
		if change.Old.Info().IsDir() {
			run(change, undo.restoreMode)
		}
	}
	return ctx.Err()
}

// An undoer holds what the steps of one Undo share.
type undoer struct {
	root   *safefs.Dir
	writer *Writer
}

// withTarget calls step with the change's directory open and writable.
func (u undoer) withTarget(change Change, step func(Target, Change) error) error {
	parent, name := safefs.Split(change.Path)
	createParents := change.Old.Info().Exists()
	dir, err := u.root.Walk(parent, createParents)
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
	target := Target{
		Location: safefs.Location{Dir: dir, Name: name},
		Path:     change.Path,
		Bulk:     change.Bulk,
		Secret:   change.Secret,
		Present:  safefs.Expected{Info: present, EvenIfOpen: true},
	}
	return step(target, change)
}

func (u undoer) remove(target Target, _ Change) error {
	if !target.Present.IsDir() {
		return u.writer.Remove(target)
	}
	err := u.writer.RemoveDir(target)
	if safefs.IsNotEmpty(err) {
		return ErrNotEmpty
	}
	return err
}

func (u undoer) restore(target Target, change Change) error {
	old := change.Old.Info()
	// The time is now, so that a build that goes by times sees the change.
	old.Mtime = time.Now().UnixNano()
	switch {
	case old.IsDir() && target.Present.IsDir():
		return nil
	case old.IsDir():
		old.Mode |= 0o700
		return u.writer.Mkdir(target, old)
	case old.IsLink():
		return u.writer.Put(target, &safefs.Content{Info: old, Data: []byte(change.Old.Link)})
	}
	content, err := change.Old.keptContent()
	if err != nil {
		return err
	}
	defer content.Close()
	content.Mode, content.Mtime = old.Mode, old.Mtime
	return u.writer.put(target, content, change.Old.Kept)
}

func (u undoer) restoreMode(target Target, change Change) error {
	if !target.Present.IsDir() || target.Present.Perm() == change.Old.Info().Perm() {
		return nil
	}
	return u.writer.ChmodDir(target, change.Old.Info().Perm())
}
