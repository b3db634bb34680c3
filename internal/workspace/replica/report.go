package replica

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxNotes bounds the messages of each kind about one tree.
const maxNotes = 10

// A Report says what a sync did.
type Report struct {
	// Sent and Brought count a project's files and refs that were written or removed, in the sandbox and on the host.
	Sent, Brought int
	// Changes counts all paths that were written or removed, in every tree.
	Changes int
	// Left counts the paths whose changes should have come back, but are still only in the sandbox.
	Left int
	// Unsent counts the paths that the sandbox could not write.
	Unsent int
	// Notes are escaped messages for the user.
	Notes []string
}

// A notice holds what the user is to be told about one path.
type notice struct {
	problem problem
	cause   error
	// suffix is that of the second name in a conflict.
	suffix string
}

// counts returns what a change adds to Report.Sent or Report.Brought: 1 for a project's file or ref, and otherwise 0.
func (t *treeState) counts(update change) int {
	if update.to.kind == kindDir || !t.Project && !t.Git {
		return 0
	}
	if _, inGit := t.host.splitGitDir(update.path); inGit != "" && t.host.role(update.path) != roleRef {
		return 0
	}
	return 1
}

// add turns a tree's notices into messages.
func (r *Report) add(tree *treeState) {
	seen := map[problem]int{}
	for _, path := range slices.Sorted(maps.Keys(tree.notices)) {
		note := tree.notices[path]
		if note.problem == problemNotFetched {
			r.Left++
		}
		seen[note.problem]++
		if seen[note.problem] <= maxNotes {
			r.Notes = append(r.Notes, tree.noticeText(path, note))
		} else if seen[note.problem] == maxNotes+1 {
			r.Notes = append(r.Notes, "and more like that in "+msg.Quote(tree.Source))
		}
	}
}

func (t *treeState) noticeText(path string, note notice) string {
	full, suffix := path, note.suffix
	if t.IsFile {
		full = filepath.Join(filepath.Dir(t.Source), path)
	} else if !t.Project {
		full = filepath.Join(t.Source, path)
	}
	name, why := msg.Quote(full), "it cannot be read there, or is too large"
	if note.cause != nil {
		why = msg.Escape(note.cause.Error())
	}
	_, inGit := t.host.splitGitDir(path)
	branch, isBranch := strings.CutPrefix(inGit, "refs/heads/")
	switch {
	case note.problem == problemConflict && isBranch:
		return fmt.Sprintf("the branch %s moved on both sides: yours stays, and the sandbox's is %s", msg.Quote(branch), msg.Quote(branch+suffix))
	case note.problem == problemConflict && t.host.role(path) == roleIndex:
		return "both sides staged changes: yours stay staged, and the sandbox's are in its files alone"
	case note.problem == problemConflict && t.host.seen[path].kind.opaque():
		return fmt.Sprintf("your %s was not copied in, and stays: the sandbox's is %s", name, msg.Quote(full+suffix))
	case note.problem == problemConflict:
		return fmt.Sprintf("both you and the sandbox changed %s: yours keeps the name, and the sandbox's is %s", name, msg.Quote(full+suffix))
	case note.problem == problemChangedAndRemoved:
		return name + " is kept: one side changed it, and the other removed it"
	case note.problem == problemRefused:
		return name + " is guarded, so the sandbox's change to it was not brought back"
	case note.problem == problemNotSent:
		return fmt.Sprintf("%s was not copied into the sandbox: %s", name, why)
	}
	return fmt.Sprintf("%s has not come back: %s", name, why)
}
