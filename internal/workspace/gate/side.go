package gate

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// errBlocked reports that a file stands where a directory is needed. The pass settles that when it is back at that file.
var errBlocked = errors.New("a file is in the way")

// A side is one directory of the user's tree or of the copy, during a pass. It is opened only if it is needed, and made
// only when something is to go into it, so a change that is refused leaves no empty directory behind.
type side struct {
	parent *side
	name   string
	// mayUnlock lets open change the mode of a directory that is closed to its owner. Only the copy's are.
	mayUnlock bool
	// mkdir makes it in its parent.
	mkdir func(parent *safefs.Dir) error

	mu       sync.Mutex
	dir      *safefs.Dir
	tried    bool
	err      error
	made     bool
	writable bool
	relocks  []func()
}

// open returns nil if the directory is not there.
func (s *side) open() (*safefs.Dir, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openLocked()
}

func (s *side) openLocked() (*safefs.Dir, error) {
	if s.tried {
		return s.dir, s.err
	}
	s.tried = true
	parent, err := s.parent.open()
	if s.err = err; parent == nil {
		return nil, err
	}
	s.dir, s.err = parent.Sub(s.name)
	if errors.Is(s.err, fs.ErrPermission) && s.mayUnlock {
		s.dir, s.err = s.unlock(parent)
	} else if s.err == nil && s.mayUnlock {
		s.relocks = append(s.relocks, s.dir.Unlock(0o500))
	}
	if safefs.IsGone(s.err) {
		s.err = nil
	}
	return s.dir, s.err
}

func (s *side) unlock(parent *safefs.Dir) (*safefs.Dir, error) {
	info, err := parent.Stat(s.name)
	if err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, safefs.ErrChanged
	}
	locked := info.Mode & 0o7777
	if err := parent.Chmod(s.name, locked|0o700); err != nil {
		return nil, err
	}
	dir, err := parent.Sub(s.name)
	if err == nil {
		s.relocks = append(s.relocks, func() { dir.Relock(locked|0o700, locked) })
	}
	return dir, err
}

// forWriting returns the directory, made if it was missing, and writable until close.
func (s *side) forWriting() (*safefs.Dir, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, err := s.openLocked()
	if err == nil && dir == nil {
		dir, err = s.make()
	}
	if err == nil && !s.writable {
		s.writable = true
		s.relocks = append(s.relocks, dir.Unlock(0o700))
	}
	return dir, err
}

func (s *side) make() (*safefs.Dir, error) {
	parent, err := s.parent.forWriting()
	if err != nil {
		return nil, err
	}
	if err := s.mkdir(parent); err != nil {
		return nil, err
	}
	s.made = true
	s.dir, s.err = parent.Sub(s.name)
	if errors.Is(s.err, fs.ErrPermission) {
		s.dir, s.err = s.unlock(parent)
	}
	return s.dir, s.err
}

func (s *side) stat(name string) (safefs.Info, error) {
	dir, err := s.open()
	if err != nil {
		return safefs.Info{}, err
	}
	return dir.Stat(name)
}

func (s *side) list() ([]safefs.Entry, error) {
	dir, err := s.open()
	if err != nil {
		return nil, err
	}
	return dir.List()
}

func (s *side) relock() {
	for _, relock := range slices.Backward(s.relocks) {
		relock()
	}
}

func (s *side) close() {
	s.relock()
	s.dir.Close()
}
