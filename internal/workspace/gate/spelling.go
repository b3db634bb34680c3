package gate

import (
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// Either side may be on a disk that ignores case. There an event has the name as a program spelt it, and stat finds a file
// under every spelling. Only a listing says what the file is called.

// addOtherSpellings has a pass look at each known name that a new name in its todo may stand for.
// It reports whether any new name has another spelling, known or new.
func addOtherSpellings(dir *entry) (found bool) {
	if dir.todo == nil {
		return false
	}
	scopes := map[string]scope{}
	for name, work := range dir.todo.children {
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
			dir.todo.make(known.name).scope |= s
			found = true
		}
	}
	return found
}

// listedOtherwise returns a function that reports whether a listing has a name, but only in another spelling.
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

// statCopy returns what the copy has under just this spelling of the entry's name.
func (e *entry) statCopy() (safefs.Info, error) {
	info, err := e.in.copy.stat(e.name)
	if err != nil || !info.Exists() || !e.copyListsOther {
		return info, err
	}
	listed, err := e.in.copy.list()
	if _, exact := safefs.Find(listed, e.name); !exact {
		return safefs.Info{}, err
	}
	return info, err
}
