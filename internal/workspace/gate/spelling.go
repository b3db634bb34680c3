package gate

import (
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// Either side may be on a disk that ignores case. On such a disk, an event carries a name as the program spelled it, and
// stat finds a file under every spelling. Only a listing shows what the file is really called.

// addOtherSpellings schedules each name in the base that a new, scheduled name in dir may be another spelling of.
// It reports whether any new name has another spelling, among the known names or the new ones.
func addOtherSpellings(dir *pathEntry) (found bool) {
	if dir.dirty == nil {
		return false
	}
	scopes := map[string]scope{}
	for name, work := range dir.dirty.children {
		if dir.child(name) == nil {
			folded := rules.Fold(name)
			_, twice := scopes[folded]
			found = found || twice
			scopes[folded] |= work.scope
		}
	}
	if len(scopes) == 0 {
		return false
	}
	for _, known := range dir.children {
		if s, ok := scopes[rules.Fold(known.name)]; ok {
			dir.dirty.ensureChild(known.name).scope |= s
			found = true
		}
	}
	return found
}

// listedOtherwise returns a function that reports whether a listing has a name only in another spelling.
func listedOtherwise(listed []safefs.Entry) func(name string) bool {
	folded := sync.OnceValue(func() map[string]bool {
		names := map[string]bool{}
		for _, entry := range listed {
			names[rules.Fold(entry.Name)] = true
		}
		return names
	})
	return func(name string) bool {
		_, exact := safefs.Find(listed, name)
		return len(listed) > 0 && !exact && folded()[rules.Fold(name)]
	}
}

// statCopy returns what the copy has under exactly this spelling of the entry's name.
func (e *pathEntry) statCopy() (safefs.Info, error) {
	info, err := e.parent.copy.stat(e.name)
	if err != nil || !info.Exists() || !e.respelledInCopy {
		return info, err
	}
	listed, err := e.parent.copy.list()
	if _, exact := safefs.Find(listed, e.name); !exact {
		return safefs.Info{}, err
	}
	return info, err
}

// isTakenBySpelling reports whether a name that the user's directory does not list is, to the user's file system,
// another spelling of a name that it does list.
func (p *pass) isTakenBySpelling(entry *pathEntry) (bool, error) {
	if entry.inUserListing {
		return false, nil
	}
	found, err := entry.parent.user.stat(entry.name)
	if err != nil || !found.Exists() {
		return false, err
	}
	names, err := entry.parent.user.list()
	if _, listed := safefs.Find(names, entry.name); listed {
		return false, safefs.ErrChanged // The user has only just created the file.
	}
	return err == nil, err
}
