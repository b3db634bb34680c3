package gate

import (
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// specialPaths indexes the paths in the base that have one of the specialFlags, so that they can be found without a
// walk. Its methods, except load, may be called from several goroutines.
type specialPaths struct {
	mu    sync.Mutex
	flags map[string]flags
	// secretDirs holds the directories that contain a secret, or once did.
	secretDirs map[string]bool
	// changed says that the set of altered or quarantined paths has changed. Package git must be given both sets.
	changed bool
}

const specialFlags = flagHidden | flagAltered | flagQuarantined | flagStillOpen

// load rebuilds the index from the base, and returns the number of nodes in the base.
func (s *specialPaths) load(top *node) (count int) {
	s.flags, s.secretDirs = map[string]flags{}, map[string]bool{}
	top.walk("", func(dir string, n *node) bool {
		count++
		if n.has(specialFlags) {
			s.update(safefs.Join(dir, n.name), n.state)
		}
		return true
	})
	return count
}

// update records the new state of a path.
func (s *specialPaths) update(path string, now state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if toggled := s.flags[path] ^ now.flags; toggled&(flagAltered|flagQuarantined) != 0 {
		s.changed = true
	}
	if !now.has(specialFlags) {
		delete(s.flags, path)
		return
	}
	s.flags[path] = now.flags
	if now.has(flagHidden | flagAltered) {
		dir, _ := safefs.Split(path)
		s.secretDirs[dir] = true
	}
}

func (s *specialPaths) hasSecretIn(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secretDirs[dir]
}

// with returns the sorted paths that have any of the flags in mask.
func (s *specialPaths) with(mask flags) (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, has := range s.flags {
		if has&mask != 0 {
			paths = append(paths, path)
		}
	}
	slices.SortFunc(paths, strings.Compare)
	return paths
}

// takeChanged returns the changed field and resets it.
func (s *specialPaths) takeChanged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.changed
	s.changed = false
	return changed
}
