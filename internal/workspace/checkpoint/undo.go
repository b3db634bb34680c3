package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// scratchName is always the same, so that an undo that is run again clears up after the first.
const scratchName = ".paddock-undo"

// An Undo says what to take back.
type Undo struct {
	To Checkpoint
	// Default says that the user named no checkpoint. To then stays the default, so that the command can be repeated.
	Default bool
	// Paths, from the workspace's top, limits it to those files and directories. git's own state is then left alone.
	Paths []string
}

// An Outcome is what an undo did.
type Outcome struct {
	// Before holds all that the undo replaced or removed.
	Before Checkpoint
	// Left lists what was left as it is on purpose, and Failed what should have been put back and was not.
	Left, Failed []Omission
}

func (u Undo) covers(path string) bool {
	return len(u.Paths) == 0 || slices.ContainsFunc(u.Paths, func(p string) bool { return under(p, path) })
}

func (u Undo) leadsTo(path string) bool {
	return slices.ContainsFunc(u.Paths, func(p string) bool { return under(path, p) })
}

func (u Undo) narrow(sc *scan, steps []step) ([]step, error) {
	if len(u.Paths) == 0 {
		return steps, nil
	}
	needed := map[string]bool{}
	for _, path := range u.Paths {
		old := sc.held.find(path)
		if e := cmp.Or(old, sc.entries.find(path)); e == nil && !slices.ContainsFunc(steps, func(st step) bool { return st.now.kind == Unread && under(st.now.path, path) }) ||
			e != nil && (e.role > gitControl || old != nil && old.kind == Unread) {
			return nil, msg.WithHint(fmt.Errorf("checkpoint %d does not cover %s", u.To.ID, msg.Escape(path)),
				"check the path; a checkpoint leaves out ignored and masked files, and takes git's own back only as a whole")
		}
		for dir := path; old != nil && dir != ""; {
			dir, _ = split(dir)
			needed[dir] = true
		}
	}
	return slices.DeleteFunc(steps, func(st step) bool {
		return st.repo != "" && st.old.role != gitControl || !u.covers(st.old.path) && (!needed[st.old.path] || st.now.kind == Directory) ||
			st.repo != "" && !slices.ContainsFunc(u.Paths, func(p string) bool { return under(st.repo, p) })
	}), nil
}

// Undo takes a checkpoint, and then puts the workspace back. Nothing may be running there.
// Cut short, it can be run again with the same result.
func (s *Store) Undo(ctx context.Context, u Undo) (Outcome, error) {
	unlock, err := s.lock(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer unlock()
	if u.To.Mark {
		return s.undoToMark(ctx, u)
	}
	all, err := s.records()
	if err != nil {
		return Outcome{}, err
	}
	sc, steps, err := s.compare(ctx, u, true)
	if err != nil {
		return Outcome{}, err
	}
	r := record{Checkpoint: Checkpoint{Reason: BeforeUndo}}
	if u.Default {
		r.Toward = u.To.ID
	}
	// What is missing now stays in view, so that taking this undo back removes even a tracked file that is ignored.
	var missing listing
	for _, st := range steps {
		if e := (entry{path: st.old.path, role: st.old.role}); st.now.kind == Absent && st.repo == "" {
			if st.old.kind == Directory {
				e.text = st.old.text
			}
			missing = append(missing, e)
		}
	}
	sc.entries = merge(slices.Clone(sc.entries), missing) // the steps point into the original
	if r, err = s.commit(sc, r); err != nil {
		return Outcome{}, err
	}
	w := &writer{scan: sc, Outcome: Outcome{Before: r.Checkpoint}, modes: map[string]uint16{}}
	if err := w.apply(ctx, steps); err != nil {
		return w.Outcome, err
	}
	return w.Outcome, s.prune(slices.DeleteFunc(append(all, r), func(r record) bool { return r.ID == u.To.ID }), sc.batch.afterCrash)
}

// A writer changes the workspace. It replaces names, and never writes to a file that is there.
type writer struct {
	*scan
	Outcome
	// modes holds what each directory's mode is to be at the end.
	modes map[string]uint16
}

func (w *writer) apply(ctx context.Context, steps []step) error {
	steps = slices.DeleteFunc(steps, w.leaves)
	// Objects come before what names them, so that git works at any point.
	var objects, files, refs []step
	for _, st := range steps {
		switch {
		case st.old.kind == Absent:
		case st.old.kind == Directory || st.old.role == gitObject:
			objects = append(objects, st)
		case st.old.kind == reference:
			refs = append(refs, st)
		default:
			files = append(files, st)
		}
	}
	w.unpack(steps)
	for _, st := range slices.Backward(steps) {
		if ctx.Err() == nil && st.now.kind != Absent && (st.old.kind == Absent || (st.old.kind == Directory) != (st.now.kind == Directory)) {
			w.remove(st)
		}
	}
	for _, st := range slices.Concat(objects, files, refs) {
		if ctx.Err() == nil {
			w.note(st.old.path, w.in(st.old.path, true, func(dir int, name string) error { return w.restore(dir, name, st.old) }))
		}
	}
	for _, path := range slices.Backward(slices.SortedFunc(maps.Keys(w.modes), comparePaths)) {
		if fd, err := w.trees.openDir(path, false); err == nil {
			w.note(path, unix.Fchmod(fd, uint32(w.modes[path])))
			unix.Close(fd)
		}
	}
	return ctx.Err()
}

// leaves reports whether a step is not to be taken, and says why.
func (w *writer) leaves(st step) bool {
	var why string
	switch old, now := st.old, st.now; {
	case now.kind == Unread && old.kind != Absent:
		w.Failed = append(w.Failed, Omission{old.path, "what is there now cannot be saved first: " + now.text})
		return true
	case now.kind == Unread:
		why = now.text
	case old.kind == Special:
		why = "it was a FIFO, a socket or a device"
	case old.role == gitControl && old.kind != Absent && old.kind != Directory && w.base.Unswept && !strings.HasSuffix(old.path, ".sample"):
		why = "git would run or follow it, and the checkpoint was taken while a sandbox could have planted it"
	default:
		return false
	}
	w.Left = append(w.Left, Omission{st.old.path, why})
	return true
}

func (w *writer) note(path string, err error) {
	if err != nil {
		w.Failed = append(w.Failed, Omission{path, cause(err)})
	}
}

// in calls do in a path's directory, which it makes writable until the end if it has to.
func (w *writer) in(path string, create bool, do func(dir int, name string) error) error {
	w.seen.Add(1)
	parent, name := split(path)
	dir, err := w.trees.openDir(parent, create)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err := unix.Fstat(dir, &st); err != nil {
		return err
	}
	if mode := uint16(st.Mode & 0o7777); mode&0o200 == 0 && unix.Fchmod(dir, uint32(mode|0o200)) == nil {
		if _, ok := w.modes[parent]; !ok {
			w.modes[parent] = mode
		}
	}
	return do(dir, name)
}

func (w *writer) remove(st step) {
	if st.now.kind == Directory && st.now.role == gitState {
		w.clear(st.now.path)
	}
	err := w.in(st.now.path, false, func(dir int, name string) error {
		if st.now.kind == Directory {
			return removeEmpty(dir, name)
		}
		err := unix.Unlinkat(dir, name, 0)
		if err != nil && st.now.kind == reference && removeEmpty(dir, name) == nil {
			return nil // it was packed
		}
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist) || st.old.kind != Absent && err != nil: // putting the old one back will tell
	case errors.Is(err, unix.ENOTEMPTY):
		if len(w.Left) == 0 || !under(st.now.path, w.Left[len(w.Left)-1].Path) {
			w.Left = append(w.Left, Omission{st.now.path, "it holds files that are ignored or left alone"})
		}
	default:
		w.note(st.now.path, err)
	}
}

func removeEmpty(parent int, name string) error {
	return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}

// unpack takes the refs that are to go out of packed-refs, where removing a loose one would uncover them.
func (w *writer) unpack(steps []step) {
	gone := map[string]map[string]bool{}
	for _, st := range steps {
		if st.repo != "" && st.old.kind == Absent && strings.HasPrefix(st.old.path, st.repo+"/refs/") {
			if gone[st.repo] == nil {
				gone[st.repo] = map[string]bool{}
			}
			gone[st.repo][st.old.path[len(st.repo)+1:]] = true
		}
	}
	for repo, names := range gone {
		path := repo + "/packed-refs"
		data, err := safefs.ReadFile(w.trees.open, path, maxPackedRefs)
		if _, ok := git.ParsePackedRefs(string(data)); err != nil || !ok {
			continue
		}
		rest := git.WithoutPackedRefs(string(data), names)
		if len(rest) < len(data) {
			w.note(path, w.in(path, false, func(dir int, name string) error { return replaceText(dir, name, rest) }))
		}
	}
	// No look lists this file, and it would keep a new git directory from being removed.
	for _, st := range steps {
		if path := st.now.path + "/packed-refs"; st.now.role == gitTop && st.old.kind != Directory && w.entries.find(path) == nil {
			_ = w.in(path, false, func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) }) // it need not be there
		}
	}
}

// clear removes the empty directories at and below a path in a git directory, where a look does not list them.
func (w *writer) clear(path string) {
	for _, name := range w.trees.names(path) {
		if len(path) < maxPath {
			w.clear(path + "/" + name)
		}
	}
	_ = w.in(path, false, removeEmpty) // it may well be a file
}

func (w *writer) restore(dir int, name string, e *entry) error {
	switch e.kind {
	case Directory:
		if w.modes[e.path] = e.mode; w.trees[e.path] != "" {
			return nil
		}
		if err := unix.Mkdirat(dir, name, uint32(e.mode|0o700)); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	case Symlink:
		_ = unix.Unlinkat(dir, scratchName, 0) // if it stays, the next call fails
		if err := unix.Symlinkat(e.text, dir, scratchName); err != nil {
			return err
		}
		return rename(dir, name)
	}
	if e.role == gitState || e.role == gitForeign {
		w.clear(e.path)
	}
	if e.kind == reference {
		return replaceText(dir, name, e.text+"\n")
	}
	src, err := os.Open(w.contentPath(e.sum))
	if err != nil {
		return errDamaged
	}
	defer src.Close()
	return replace(dir, name, 0o600, func(out *os.File) error {
		copyTo := out
		if clone(out, src) {
			copyTo = nil
		}
		if sum, _, err := pour(copyTo, src, e.size); err != nil {
			return err
		} else if sum != e.sum {
			return errDamaged
		}
		return unix.Fchmod(int(out.Fd()), uint32(e.mode))
	})
}

func replaceText(dir int, name, content string) error {
	return replace(dir, name, 0o666, func(out *os.File) error { _, err := out.WriteString(content); return err })
}

func replace(dir int, name string, mode uint32, fill func(*os.File) error) error {
	_ = unix.Unlinkat(dir, scratchName, 0) // if it stays, the next call fails
	fd, err := safefs.OpenAt(dir, scratchName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return err
	}
	out := os.NewFile(uintptr(fd), name)
	if err := errors.Join(fill(out), out.Close()); err != nil {
		_ = unix.Unlinkat(dir, scratchName, 0) // the first error is the one to report
		return err
	}
	return rename(dir, name)
}

func rename(dir int, name string) error {
	err := unix.Renameat(dir, scratchName, dir, name)
	if err != nil {
		_ = unix.Unlinkat(dir, scratchName, 0) // the first error is the one to report
	}
	return err
}
