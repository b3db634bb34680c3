// Package diff builds and prints the report of `paddock diff`: what has changed since a checkpoint. Files that will run
// on the host or influence an agent are listed first. Every name and every byte in a change is untrusted.
//
// Start with [Since], which builds a [Report]. concerns.go says which files need a close look, and print.go formats the
// report.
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

// A file that exceeds either limit is summarized instead of being compared line by line.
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
	// Held lists the changes that wait for review, and Quarantined those that the gate refused. Neither kind has
	// landed.
	Held        Changes `json:"held,omitzero"`
	Quarantined Changes `json:"quarantined,omitzero"`
}

// Changes is one part of a Report.
type Changes struct {
	// Files lists the files that have a Reason first, and is otherwise sorted by path.
	Files []*File `json:"files"`
	// Directories summarizes the changes in dependency and build directories.
	Directories []*checkpoint.Bulk `json:"directories,omitempty"`
	Refs        []Ref              `json:"refs"`
}

// IsZero reports whether there are no changes.
func (c Changes) IsZero() bool { return len(c.Files)+len(c.Directories)+len(c.Refs) == 0 }

// A File is one changed path.
type File struct {
	Path   string `json:"path"`
	Status string `json:"status"`
	// Reason says why the file needs a close look, if it does.
	Reason string `json:"reason,omitempty"`
	// OldMode and NewMode are git's modes. A mode is empty if that version is neither a file nor a symlink.
	OldMode string `json:"old_mode,omitempty"`
	NewMode string `json:"new_mode,omitempty"`
	OldSize int64  `json:"old_size"`
	NewSize int64  `json:"new_size"`
	Link    string `json:"link,omitempty"`
	// Omitted says why there is no patch. Omitted, Added and Removed are complete only after Report.Count.
	Omitted string `json:"omitted,omitempty"`
	// Stays says why an undo would not change the file, for example because the user has edited it since.
	Stays   string `json:"stays,omitempty"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`

	change checkpoint.File
}

// A Ref is a branch, a tag, the stash or a HEAD that has moved. Old or New is empty if the ref did not exist at that
// time. Both are empty for a stash whose older entries have changed.
type Ref struct {
	Repo string `json:"repo"`
	Name string `json:"name"`
	Old  string `json:"old"`
	New  string `json:"new"`
}

// Since compares the workspace at root with a checkpoint. If from is the zero Checkpoint, the report is empty. If paths
// are given, relative to root, only they are compared.
func Since(ctx context.Context, store *checkpoint.Store, root string, from checkpoint.Checkpoint, paths []string) (*Report, error) {
	var changes checkpoint.Changes
	rootDir, err := os.OpenRoot(root + "/.")
	if err != nil {
		return nil, err
	}
	defer rootDir.Close()
	if from.ID != 0 {
		if changes, err = store.Preview(ctx, checkpoint.Undo{To: from, Paths: paths}); err != nil {
			return nil, err
		}
	}
	return &Report{Checkpoint: from, Changes: newChanges(changes, root, rootDir)}, nil
}

// newChanges converts a checkpoint's changes for a report, and sets the Reason of each file.
func newChanges(changes checkpoint.Changes, root string, rootDir *os.Root) Changes {
	result := Changes{Files: []*File{}, Directories: changes.Bulk, Refs: changedRefs(changes)}
	classify := newClassifier()
	for _, change := range changes.Files {
		if file := newFile(change); file != nil {
			file.Reason = file.reviewReason(classify, root, rootDir)
			result.Files = append(result.Files, file)
		}
	}
	result.sort()
	return result
}

// sort moves the files that have a Reason to the front, and otherwise keeps their order.
func (c Changes) sort() {
	rank := func(file *File) int {
		if file.Reason != "" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(c.Files, func(a, b *File) int { return cmp.Compare(rank(a), rank(b)) })
}

// changedRefs returns the refs that moved, and any stash whose reflog changed while its newest entry did not.
func changedRefs(changes checkpoint.Changes) []Ref {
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

func gitMode(v checkpoint.Version) string {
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

// newFile converts one changed path. It returns nil for a directory that was added or removed, because the files in it
// are listed instead.
func newFile(change checkpoint.File) *File {
	file := &File{
		Path: change.Path, Status: Modified, OldMode: gitMode(change.Old), NewMode: gitMode(change.New),
		Link: change.New.Link, Stays: change.Stays, change: change,
	}
	if file.OldMode != "" {
		file.OldSize = change.Old.Size
	}
	if file.NewMode != "" {
		file.NewSize = change.New.Size
	}
	permissions := fmt.Sprintf("permissions %04o to %04o", change.Old.Mode, change.New.Mode)
	staysDirectory := change.Old.Kind == checkpoint.Directory && change.New.Kind == checkpoint.Directory
	switch {
	case change.New.Kind == checkpoint.Unread:
		file.Omitted = "not read: " + change.New.Why
	case change.New.Kind == checkpoint.Special:
		file.Omitted = "a FIFO, a socket or a device"
	case staysDirectory, change.SameContent() && file.OldMode == file.NewMode:
		file.Omitted = permissions
	case file.OldMode == "" && file.NewMode == "":
		return nil
	case file.OldMode == "":
		file.Status = Added
	case file.NewMode == "":
		file.Status = Deleted
	}
	if change.Old.Kind == checkpoint.Absent {
		file.Status = Added
	}
	if change.Secret {
		file.Omitted = "holds your secrets"
	}
	if file.inGitDir() {
		file.Omitted = cmp.Or(file.Omitted, "in a git directory") // git apply would refuse the whole patch
	}
	return file
}

func (f *File) inGitDir() bool {
	return strings.HasPrefix(f.Path, "/") || strings.Contains("/"+strings.ToLower(f.Path)+"/", "/.git/")
}

// reviewReason returns the reason that f needs a close look, or "".
func (f *File) reviewReason(classify classifier, root string, rootDir *os.Root) string {
	target := func(name string) (string, bool) {
		to, err := rootDir.Readlink(name)
		return to, err == nil
	}
	switch {
	case f.change.New.Kind == checkpoint.Unread:
		return "could not be read"
	case f.inGitDir() && strings.HasSuffix(f.Path, ".sample"): // git init writes these, and git runs none
		return ""
	case f.inGitDir():
		return "git's own config or hooks"
	case f.NewMode == modeLink && linkEscapes(root, f.Path, f.Link, target):
		return "a link that leaves the tree, to " + f.Link
	}
	reason := classify.reasonForPath(f.Path, func(fields []string) bool {
		before, after, omitted := f.readTexts()
		return omitted != "" || fieldsDiffer(before, after, fields)
	})
	if reason == "" && f.NewMode == modeExecutable && f.OldMode != modeExecutable {
		return "a new executable"
	}
	return reason
}

// readTexts returns the old and new text of the file, or else the reason that they cannot be shown.
func (f *File) readTexts() (before, after []byte, omitted string) {
	var texts [2][]byte
	for i, v := range []checkpoint.Version{f.change.Old, f.change.New} {
		content, err := readVersion(v)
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

func readVersion(v checkpoint.Version) ([]byte, error) {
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

// load returns the texts to compare. If they cannot be shown, it sets Omitted.
func (f *File) load() (before, after []byte) {
	if f.Omitted == "" && !f.change.SameContent() {
		before, after, f.Omitted = f.readTexts()
	}
	return before, after
}

// Count reads every file, and fills in the numbers of added and removed lines.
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

// countFlagged counts the files that need a close look. They are at the front of Files.
func (c Changes) countFlagged() (n int) {
	for n < len(c.Files) && c.Files[n].Reason != "" {
		n++
	}
	return n
}

// Empty reports whether there is nothing to show.
func (r *Report) Empty() bool { return r.IsZero() && r.Held.IsZero() && r.Quarantined.IsZero() }
