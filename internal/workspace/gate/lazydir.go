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
func (d *lazyDir) open() (*safefs.Dir, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.openLocked()
}

func (d *lazyDir) openLocked() (*safefs.Dir, error) {
	if d.opened {
		return d.dir, d.err
	}
	d.opened = true
	parent, err := d.parent.open()
	if parent == nil {
		d.err = err
		return nil, err
	}
	d.dir, d.err = parent.Sub(d.name)
	if errors.Is(d.err, fs.ErrPermission) && d.mayChmod {
		d.dir, d.err = d.openUnreadable(parent)
	} else if d.err == nil && d.mayChmod {
		d.modeRestorers = append(d.modeRestorers, d.dir.GrantOwner(0o500))
	}
	if safefs.IsGone(d.err) {
		d.err = nil
	}
	return d.dir, d.err
}

// openUnreadable opens a directory that its owner may not read, by giving the owner full access until close.
func (d *lazyDir) openUnreadable(parent *safefs.Dir) (*safefs.Dir, error) {
	info, err := parent.Stat(d.name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, safefs.ErrChanged
	}
	locked := info.Mode & 0o7777
	if err := parent.Chmod(d.name, locked|0o700); err != nil {
		return nil, err
	}
	dir, err := parent.Sub(d.name)
	if err == nil {
		d.modeRestorers = append(d.modeRestorers, func() { dir.RestoreMode(locked|0o700, locked) })
	}
	return dir, err
}

// openForWriting returns the directory, and creates it if it is missing. The directory stays writable until close.
func (d *lazyDir) openForWriting() (*safefs.Dir, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.openLocked()
	if err == nil && dir == nil {
		dir, err = d.create()
	}
	if err == nil && !d.writable {
		d.writable = true
		d.modeRestorers = append(d.modeRestorers, dir.GrantOwner(0o700))
	}
	return dir, err
}

// create makes the directory and any missing parents, and opens it. The caller must hold d.mu.
func (d *lazyDir) create() (*safefs.Dir, error) {
	parent, err := d.parent.openForWriting()
	if err != nil {
		return nil, err
	}
	if err := d.mkdir(parent); err != nil {
		return nil, err
	}
	d.made = true
	d.dir, d.err = parent.Sub(d.name)
	if errors.Is(d.err, fs.ErrPermission) {
		d.dir, d.err = d.openUnreadable(parent)
	}
	return d.dir, d.err
}

func (d *lazyDir) stat(name string) (safefs.Info, error) {
	dir, err := d.open()
	if err != nil {
		return safefs.Info{}, err
	}
	return dir.Stat(name)
}

func (d *lazyDir) list() ([]safefs.Entry, error) {
	dir, err := d.open()
	if err != nil {
		return nil, err
	}
	return dir.List()
}

func (d *lazyDir) restoreMode() {
	for _, relock := range slices.Backward(d.modeRestorers) {
		relock()
	}
}

func (d *lazyDir) close() {
	d.restoreMode()
	d.dir.Close()
}
