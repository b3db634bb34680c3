// Package diff shows what has changed since a checkpoint, and puts first what will run on the host or steer an agent.
// Every name and every byte in a change is hostile.
package diff

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
)

// Past either of these, a file is summed up and not compared.
const (
	maxText  = 4 << 20
	maxLines = 200000
)

// The statuses of a File.
const (
	Added    = "added"
	Deleted  = "deleted"
	Modified = "modified"
)

// git's modes.
const (
	modeFile       = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
)

// A Report is what has changed. Its JSON fields are only ever added to.
type Report struct {
	// Checkpoint is zero if the workspace has none.
	Checkpoint checkpoint.Checkpoint `json:"checkpoint"`
	Changes
	// Held waits for review, and Quarantined was refused. Neither has landed.
	Held        Changes `json:"held,omitzero"`
	Quarantined Changes `json:"quarantined,omitzero"`
}

// Changes is one part of a Report.
type Changes struct {
	// Files has first those with a Reason, and is otherwise in order of path.
	Files []*File `json:"files"`
	// Directories sums up those that hold dependencies or a build.
	Directories []*checkpoint.Bulk `json:"directories,omitempty"`
	Refs        []Ref              `json:"refs"`
}

// IsZero reports whether there is nothing in it.
func (c Changes) IsZero() bool { return len(c.Files)+len(c.Directories)+len(c.Refs) == 0 }

// A File is one changed path.
type File struct {
	Path   string `json:"path"`
	Status string `json:"status"`
	// Reason says why it needs a close look.
	Reason string `json:"reason,omitempty"`
	// The modes are git's, and empty for a side that is no file or link.
	OldMode string `json:"old_mode,omitempty"`
	NewMode string `json:"new_mode,omitempty"`
	OldSize int64  `json:"old_size"`
	NewSize int64  `json:"new_size"`
	Link    string `json:"link,omitempty"`
	// Omitted says why there is no patch. It and the counts of lines are complete after Count.
	Omitted string `json:"omitted,omitempty"`
	// Stays says why an undo would leave it, as it does when the user has changed the file since.
	Stays   string `json:"stays,omitempty"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`

	change checkpoint.File
}

// A Ref is a branch, a tag, the stash or a HEAD that has moved. A side on which it is absent is empty,
// and both are for a stash whose older entries have changed.
type Ref struct {
	Repo string `json:"repo"`
	Name string `json:"name"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

// Since compares the workspace at root with a checkpoint, which may be zero. With paths, from root, it looks at those alone.
func Since(ctx context.Context, store *checkpoint.Store, root string, from checkpoint.Checkpoint, paths []string) (*Report, error) {
	var changes checkpoint.Changes
	tree, err := os.OpenRoot(root + "/.")
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	if from.ID != 0 {
		if changes, err = store.Preview(ctx, checkpoint.Undo{To: from, Paths: paths}); err != nil {
			return nil, err
		}
	}
	return &Report{Checkpoint: from, Changes: judged(changes, root, tree)}, nil
}

func judged(changes checkpoint.Changes, root string, tree *os.Root) Changes {
	c, j := Changes{Files: []*File{}, Directories: changes.Bulk, Refs: refs(changes)}, newJudge()
	for _, change := range changes.Files {
		if f := newFile(change); f != nil {
			f.Reason = f.judge(j, root, tree)
			c.Files = append(c.Files, f)
		}
	}
	c.sort()
	return c
}

func (c Changes) sort() {
	slices.SortStableFunc(c.Files, func(a, b *File) int { return cmp.Compare(min(len(b.Reason), 1), min(len(a.Reason), 1)) })
}

func refs(changes checkpoint.Changes) []Ref {
	all := []Ref{}
	for _, ref := range changes.Refs {
		all = append(all, Ref(ref))
	}
	for _, path := range changes.GitState {
		repo, ok := strings.CutSuffix(path, "/logs/refs/stash")
		if ok && !slices.ContainsFunc(all, func(r Ref) bool { return r.Repo == repo && r.Name == "refs/stash" }) {
			all = append(all, Ref{Repo: repo, Name: "refs/stash"})
		}
	}
	return all
}

func (r Ref) describe() string {
	short := func(value string) string {
		if name, ok := strings.CutPrefix(value, "ref: "); ok {
			return name
		}
		return value[:min(len(value), 12)]
	}
	name := r.Name
	if r.Repo != ".git" {
		name += " in " + r.Repo
	}
	switch {
	case r.Old == r.New:
		return name + ": its older entries changed"
	case r.Old == "":
		return name + ": new, at " + short(r.New)
	case r.New == "":
		return name + ": deleted, was at " + short(r.Old)
	}
	return name + ": moved from " + short(r.Old) + " to " + short(r.New)
}

func mode(v checkpoint.Version) string {
	switch {
	case v.Kind == checkpoint.Symlink:
		return modeLink
	case v.Kind != checkpoint.Regular:
		return ""
	case v.Mode&0o100 != 0:
		return modeExecutable
	}
	return modeFile
}

// newFile returns nil for a directory that has come or gone, which its files stand for.
func newFile(c checkpoint.File) *File {
	f := &File{Path: c.Path, Status: Modified, OldMode: mode(c.Old), NewMode: mode(c.New), Link: c.New.Link, Stays: c.Stays, change: c}
	if f.OldMode != "" {
		f.OldSize = c.Old.Size
	}
	if f.NewMode != "" {
		f.NewSize = c.New.Size
	}
	permissions := fmt.Sprintf("permissions %04o to %04o", c.Old.Mode, c.New.Mode)
	switch {
	case c.New.Kind == checkpoint.Unread:
		f.Omitted = "not read: " + c.New.Why
	case c.New.Kind == checkpoint.Special:
		f.Omitted = "a FIFO, a socket or a device"
	case c.Old.Kind == checkpoint.Directory && c.New.Kind == checkpoint.Directory, c.SameContent() && f.OldMode == f.NewMode:
		f.Omitted = permissions
	case f.OldMode == "" && f.NewMode == "":
		return nil
	case f.OldMode == "":
		f.Status = Added
	case f.NewMode == "":
		f.Status = Deleted
	}
	if c.Old.Kind == checkpoint.Absent {
		f.Status = Added
	}
	if c.Secret {
		f.Omitted = "holds your secrets"
	}
	if f.inGitDir() {
		f.Omitted = cmp.Or(f.Omitted, "in a git directory") // git apply would refuse the whole patch
	}
	return f
}

func (f *File) inGitDir() bool {
	return strings.HasPrefix(f.Path, "/") || strings.Contains("/"+strings.ToLower(f.Path)+"/", "/.git/")
}

func (f *File) judge(j judge, root string, tree *os.Root) string {
	target := func(name string) (string, bool) {
		to, err := tree.Readlink(name)
		return to, err == nil
	}
	switch {
	case f.change.New.Kind == checkpoint.Unread:
		return "could not be read"
	case f.inGitDir() && strings.HasSuffix(f.Path, ".sample"): // git init writes these, and git runs none
		return ""
	case f.inGitDir():
		return "git's own config or hooks"
	case f.NewMode == modeLink && leaves(root, f.Path, f.Link, target):
		return "a link that leaves the tree, to " + f.Link
	}
	reason := j.byName(f.Path, func(fields []string) bool {
		before, after, omitted := f.sides()
		return omitted != "" || fieldsDiffer(before, after, fields)
	})
	if reason == "" && f.NewMode == modeExecutable && f.OldMode != modeExecutable {
		return "a new executable"
	}
	return reason
}

// sides returns the two texts, or else why they are not shown.
func (f *File) sides() (before, after []byte, omitted string) {
	var texts [2][]byte
	for i, v := range []checkpoint.Version{f.change.Old, f.change.New} {
		content, err := read(v)
		switch {
		case err != nil:
			return nil, nil, "not read: " + err.Error()
		case len(content) > maxText:
			return nil, nil, fmt.Sprintf("over %d MiB", maxText>>20)
		case bytes.IndexByte(content, 0) >= 0:
			return nil, nil, "binary"
		case bytes.Count(content, []byte("\n")) > maxLines:
			return nil, nil, fmt.Sprintf("over %d lines", maxLines)
		}
		texts[i] = content
	}
	return texts[0], texts[1], ""
}

func read(v checkpoint.Version) ([]byte, error) {
	if v.Kind == checkpoint.Symlink {
		return []byte(v.Link), nil
	}
	r, err := v.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, maxText+1))
}

// load returns the texts to compare, and sets Omitted if there are none.
func (f *File) load() (before, after []byte) {
	if f.Omitted == "" && !f.change.SameContent() {
		before, after, f.Omitted = f.sides()
	}
	return before, after
}

// Count reads every file, to count its lines.
func (r *Report) Count() {
	for _, f := range slices.Concat(r.Files, r.Held.Files, r.Quarantined.Files) {
		patch := hunks(f.load())
		f.Added, f.Removed = bytes.Count(patch, []byte("\n+")), bytes.Count(patch, []byte("\n-"))
	}
}

func (f *File) describe() string {
	what := f.Status
	if f.OldMode != f.NewMode && f.OldMode != "" && f.NewMode != "" {
		what += ", mode " + f.OldMode + " to " + f.NewMode
	}
	switch {
	case f.Omitted == "":
		return fmt.Sprintf("%s, +%d -%d", what, f.Added, f.Removed)
	case f.OldSize+f.NewSize == 0:
		return what + ", " + f.Omitted
	}
	return fmt.Sprintf("%s, %s, %d to %d bytes", what, f.Omitted, f.OldSize, f.NewSize)
}

// flagged counts the files that need a close look.
func (c Changes) flagged() (n int) {
	for n < len(c.Files) && c.Files[n].Reason != "" {
		n++
	}
	return n
}

// Empty reports whether there is nothing to show.
func (r *Report) Empty() bool { return r.IsZero() && r.Held.IsZero() && r.Quarantined.IsZero() }
