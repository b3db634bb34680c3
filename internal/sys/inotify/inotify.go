// Package inotify reports changes to the names in directories. It works on Linux alone: macOS offers the like only
// through a C library, so there [New] fails with errors.ErrUnsupported, and the caller has to poll.
package inotify

import (
	"os"
	"time"
)

// An ID stands for one watched directory. Watching a directory again gives the same ID, also after a rename.
type ID int32

// An Event says that something has happened to a name, or that a watch has ended.
type Event struct {
	Dir ID
	// Name is "" if the directory is no longer watched.
	Name string
	// NewTree says that a directory has come or gone under that name.
	NewTree bool
}

// A Watcher is one inotify instance. Only one goroutine at a time may call Drain.
type Watcher struct {
	fd   int
	file *os.File
	buf  []byte
}

// File returns the descriptor. Closing it ends the Watcher, and any Wait.
func (w *Watcher) File() *os.File { return w.file }

// SetDeadline ends a Wait at that time, which may be now. The zero time is never.
func (w *Watcher) SetDeadline(at time.Time) { _ = w.file.SetReadDeadline(at) }
