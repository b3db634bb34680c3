package gate

import (
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// errBlocked reports that a file is in the place of a directory that is needed. It is not retried, because the pass
// resolves the conflict when it returns to that file's entry.
var errBlocked = errors.New("a file is in the way")

// A lazyDir is one side of a directory during a pass. It is opened only if it is needed, and created only when something
// is about to be written in it, so a refused change leaves no empty directory behind. Its methods, except close and
// restoreMode, may be called from several goroutines.
type lazyDir struct {
	parent *lazyDir
	name   string
	// mayChmod lets open temporarily change the mode of a directory that its owner cannot read. It is set only in the copy.
	mayChmod bool
	// mkdir creates the directory in its parent.
	mkdir func(parent *safefs.Dir) error

	mu sync.Mutex
	// opened says that dir and err hold the result of open.
	opened bool
	dir    *safefs.Dir
	err    error
	// made says that this pass has created the directory, and writable that openForWriting has made it writable.
	made     bool
	writable bool
	// modeRestorers undo the changes to the directory's mode.
	modeRestorers []func()
}

// open returns the directory, or nil and no error if it does not exist.
func (s *lazyDir) open() (*safefs.Dir, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openLocked()
}

func (s *lazyDir) openLocked() (*safefs.Dir, error) {
	if s.opened {
		return s.dir, s.err
	}
	s.opened = true
	parent, err := s.parent.open()
	if parent == nil {
		s.err = err
		return nil, err
	}
	s.dir, s.err = parent.Sub(s.name)
	if errors.Is(s.err, fs.ErrPermission) && s.mayChmod {
		s.dir, s.err = s.openUnreadable(parent)
	} else if s.err == nil && s.mayChmod {
		s.modeRestorers = append(s.modeRestorers, s.dir.GrantOwner(0o500))
	}
	if safefs.IsGone(s.err) {
		s.err = nil
	}
	return s.dir, s.err
}

// openUnreadable opens a directory that its owner may not read, by giving the owner full access until close.
func (s *lazyDir) openUnreadable(parent *safefs.Dir) (*safefs.Dir, error) {
	info, err := parent.Stat(s.name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, safefs.ErrChanged
	}
	locked := info.Mode & 0o7777
	if err := parent.Chmod(s.name, locked|0o700); err != nil {
		return nil, err
	}
	dir, err := parent.Sub(s.name)
	if err == nil {
		s.modeRestorers = append(s.modeRestorers, func() { dir.RestoreMode(locked|0o700, locked) })
	}
	return dir, err
}

// openForWriting returns the directory, and creates it if it is missing. The directory stays writable until close.
func (s *lazyDir) openForWriting() (*safefs.Dir, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, err := s.openLocked()
	if err == nil && dir == nil {
		dir, err = s.create()
	}
	if err == nil && !s.writable {
		s.writable = true
		s.modeRestorers = append(s.modeRestorers, dir.GrantOwner(0o700))
	}
	return dir, err
}

// create makes the directory and any missing parents, and opens it. The caller must hold s.mu.
func (s *lazyDir) create() (*safefs.Dir, error) {
	parent, err := s.parent.openForWriting()
	if err != nil {
		return nil, err
	}
	if err := s.mkdir(parent); err != nil {
		return nil, err
	}
	s.made = true
	s.dir, s.err = parent.Sub(s.name)
	if errors.Is(s.err, fs.ErrPermission) {
		s.dir, s.err = s.openUnreadable(parent)
	}
	return s.dir, s.err
}

func (s *lazyDir) stat(name string) (safefs.Info, error) {
	dir, err := s.open()
	if err != nil {
		return safefs.Info{}, err
	}
	return dir.Stat(name)
}

func (s *lazyDir) list() ([]safefs.Entry, error) {
	dir, err := s.open()
	if err != nil {
		return nil, err
	}
	return dir.List()
}

func (s *lazyDir) restoreMode() {
	for _, relock := range slices.Backward(s.modeRestorers) {
		relock()
	}
}

func (s *lazyDir) close() {
	s.restoreMode()
	s.dir.Close()
}
