package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
)

// This file compares the workspace with a mark, and takes it back to one. Both go by the journal, and so cover exactly what
// sandboxes did.

// A Bulk sums up the changes in one dependency or build directory.
type Bulk struct {
	Path     string `json:"path"`
	Added    int    `json:"added"`
	Modified int    `json:"modified"`
	Deleted  int    `json:"deleted"`
}

// Count adds one file, by which of its sides exist.
func (b *Bulk) Count(before, after bool) {
	switch {
	case before && after:
		b.Modified++
	case after:
		b.Added++
	case before:
		b.Deleted++
	}
}

func (b *Bulk) String() string {
	return fmt.Sprintf("%d added, %d modified, %d deleted", b.Added, b.Modified, b.Deleted)
}

// BulkAt returns the sum for a directory, which it adds to the list if need be.
func BulkAt(list *[]*Bulk, path string) *Bulk {
	for _, b := range slices.Backward(*list) {
		if b.Path == path {
			return b
		}
	}
	*list = append(*list, &Bulk{Path: path})
	return (*list)[len(*list)-1]
}

// readJournal returns the changes since a mark that an undo covers, and git's unless it is limited to some paths.
func (s *Store) readJournal(u Undo) ([]journal.Change, *git.History, error) {
	segments, err := s.segmentsFrom(u.To.ID)
	if err != nil {
		return nil, nil, err
	}
	changes, err := journal.Read(segments)
	if err != nil {
		return nil, nil, damaged(u.To.ID, err)
	}
	if len(u.Paths) > 0 {
		return slices.DeleteFunc(changes, func(c journal.Change) bool {
			lostParent := u.leadsTo(c.Path) && c.Old.Info().IsDir() && !c.New.Info().IsDir()
			return !u.covers(c.Path) && !lostParent
		}), nil, nil
	}
	history, err := git.ReadHistory(s.host, s.ws.Root, segments)
	if err != nil {
		return nil, nil, damaged(u.To.ID, err)
	}
	return changes, history, nil
}

func (s *Store) changesSinceMark(ctx context.Context, u Undo) (c Changes, _ error) {
	changes, history, err := s.readJournal(u)
	if err != nil {
		return c, err
	}
	root, err := safefs.OpenDir(s.ws.Root)
	if err != nil {
		return c, err
	}
	defer root.Close()
	for _, change := range changes {
		if s.seen.Add(1); ctx.Err() != nil {
			return c, ctx.Err()
		}
		// A path that the user has asked for is shown in full.
		if change.Bulk != "" && !slices.ContainsFunc(u.Paths, func(path string) bool { return under(change.Bulk, path) }) {
			BulkAt(&c.Bulk, change.Bulk).Count(change.Old.Info().IsFile(), change.New.Info().IsFile())
			continue
		}
		done, err := journal.Check(root, change)
		if done {
			continue
		}
		f := File{Path: change.Path, Old: s.versionOf(change.Path, change.Old), New: s.versionOf(change.Path, change.New)}
		f.same, f.Secret = change.Old.SameContent(change.New), change.Secret
		if err != nil {
			f.Stays = cause(err)
		}
		c.Files = append(c.Files, f)
	}
	if history != nil {
		for _, ref := range history.Refs() {
			c.Refs = append(c.Refs, Ref(ref))
		}
		c.GitState = history.State()
	}
	return c, nil
}

func kindOf(info safefs.Info) Kind {
	switch {
	case info.IsRegular():
		return Regular
	case info.IsLink():
		return Symlink
	case info.IsDir():
		return Directory
	}
	return Absent
}

func (s *Store) versionOf(path string, v journal.Version) Version {
	return Version{
		Kind: kindOf(v.Info()), Mode: v.Info().FileMode().Perm(), Size: v.Size, Link: v.Target(),
		open: func() (io.ReadCloser, error) { return v.Open(s.ws.Root, path) },
	}
}

// Describe returns the Version of what read gives, which is nil for no file.
func Describe(read func() (*safefs.Content, error)) Version {
	c, err := read()
	if err != nil {
		return Version{Kind: Regular, open: func() (io.ReadCloser, error) { return nil, err }}
	} else if c == nil {
		return Version{}
	}
	defer c.Close()
	v := Version{Kind: kindOf(c.Info), Mode: c.FileMode().Perm(), Size: c.Size}
	if c.IsLink() {
		v.Link = string(c.Data)
	}
	v.open = func() (io.ReadCloser, error) {
		again, err := read()
		if err != nil {
			return nil, err
		} else if again == nil {
			return nil, safefs.ErrChanged
		}
		return again.ReadCloser(), nil
	}
	return v
}

// undoToMark makes a mark of its own first, and records what it does there. The caller holds the lock.
func (s *Store) undoToMark(ctx context.Context, u Undo) (o Outcome, _ error) {
	changes, history, err := s.readJournal(u)
	if err != nil {
		return o, err
	}
	root, err := safefs.OpenDir(s.ws.Root)
	if err != nil {
		return o, err
	}
	defer root.Close()
	before, err := s.markBeforeUndo(u)
	if err != nil {
		return o, err
	}
	o.Before = before.Checkpoint
	last, err := s.lastID()
	if err != nil {
		return o, err
	}
	w, err := journal.NewWriter(s.segmentDir(last))
	if err != nil {
		return o, unwritable(err)
	}
	defer w.Close()
	if history != nil {
		// git's files come first: a repository that the sandbox made must be gone before its directory can go.
		left, err := history.Undo(ctx, w.Segment())
		for _, item := range left {
			o.Left = append(o.Left, Omission{item.Path, item.Why})
		}
		if err != nil {
			return o, err
		}
	}
	err = journal.Undo(ctx, root, changes, w, o.note)
	if err == nil && len(o.Failed) == 0 {
		err = s.finishUndo(before)
	}
	return o, err
}

// markBeforeUndo returns the mark of an earlier try at the same undo that was cut short, so that its way back stays whole.
func (s *Store) markBeforeUndo(u Undo) (record, error) {
	last, err := s.lastID()
	if err != nil {
		return record{}, err
	}
	if newest, err := s.record(last); err == nil && newest.Mark && newest.Undoing == u.To.ID {
		return newest, nil
	}
	r := record{Checkpoint: Checkpoint{Reason: BeforeUndo}, Undoing: u.To.ID}
	if u.Default {
		r.Toward = u.To.ID
	}
	return s.addMark(r)
}

func (s *Store) finishUndo(before record) error {
	before.Undoing = 0
	return s.writeRecord(before)
}

// note names a path that an undo has not taken back, or once the dependency or build directory that holds it.
func (o *Outcome) note(c journal.Change, err error) {
	list, item := &o.Failed, Omission{c.Path, cause(err)}
	if errors.Is(err, journal.ErrChangedSince) || errors.Is(err, journal.ErrNotEmpty) || errors.Is(err, journal.ErrNotKept) {
		list = &o.Left
		if c.Bulk != "" {
			item.Path = "some of " + c.Bulk
		}
	}
	if len(*list) > 0 {
		last := (*list)[len(*list)-1]
		if last == item || errors.Is(err, journal.ErrNotEmpty) && under(c.Path, last.Path) {
			return
		}
	}
	*list = append(*list, item)
}
