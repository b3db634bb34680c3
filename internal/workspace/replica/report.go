package replica

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxNotes bounds the lines of each kind about one tree.
const maxNotes = 10

// A Report says what a sync did.
type Report struct {
	// Sent and Brought count the files and refs of a project that were written or removed.
	Sent, Brought int
	// Changes counts all paths that were, in every tree.
	Changes int
	// Left counts the paths with changes that are still only in the sandbox, and are wanted.
	Left int
	// Unsent counts the paths that the sandbox could not write.
	Unsent int
	// Notes are escaped lines for the user.
	Notes []string
}

type telling struct {
	what finding
	why  error
	// suffix is that of the second name in a conflict.
	suffix string
}

// counts returns what a change adds to a total.
func (t *tree) counts(c change) int {
	if _, inGit := t.near.inGit(c.path); c.to.kind != directory && (t.Project || t.Git) && (inGit == "" || t.near.role(c.path) == ref) {
		return 1
	}
	return 0
}

func (r *Report) add(t *tree) {
	lines := map[finding]int{}
	for _, path := range slices.Sorted(maps.Keys(t.told)) {
		told := t.told[path]
		if told.what == stuck {
			r.Left++
		}
		if lines[told.what]++; lines[told.what] <= maxNotes {
			r.Notes = append(r.Notes, t.tell(path, told))
		} else if lines[told.what] == maxNotes+1 {
			r.Notes = append(r.Notes, "and more like that in "+msg.Quote(t.Source))
		}
	}
}

func (t *tree) tell(path string, told telling) string {
	full, suffix := path, told.suffix
	if t.IsFile {
		full = filepath.Join(filepath.Dir(t.Source), path)
	} else if !t.Project {
		full = filepath.Join(t.Source, path)
	}
	name, why := msg.Quote(full), "it cannot be read there, or is too large"
	if told.why != nil {
		why = msg.Escape(told.why.Error())
	}
	_, inGit := t.near.inGit(path)
	branch, isBranch := strings.CutPrefix(inGit, "refs/heads/")
	switch {
	case told.what == conflict && isBranch:
		return fmt.Sprintf("the branch %s moved on both sides: yours stays, and the sandbox's is %s", msg.Quote(branch), msg.Quote(branch+suffix))
	case told.what == conflict && t.near.role(path) == index:
		return "both sides staged changes: yours stay staged, and the sandbox's are in its files alone"
	case told.what == conflict && t.near.seen[path].kind.opaque():
		return fmt.Sprintf("your %s was not copied in, and stays: the sandbox's is %s", name, msg.Quote(full+suffix))
	case told.what == conflict:
		return fmt.Sprintf("both you and the sandbox changed %s: yours keeps the name, and the sandbox's is %s", name, msg.Quote(full+suffix))
	case told.what == revived:
		return name + " is kept: one side changed it, and the other removed it"
	case told.what == refused:
		return name + " is guarded, so the sandbox's change to it was not brought back"
	case told.what == unsent:
		return fmt.Sprintf("%s was not copied into the sandbox: %s", name, why)
	}
	return fmt.Sprintf("%s has not come back: %s", name, why)
}
