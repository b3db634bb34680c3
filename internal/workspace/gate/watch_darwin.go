package gate

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// macOS reports changes to a tree only through a C library, so the gate polls there, and never has a watcher.
type watcher struct{ file *os.File }

func newWatcher() (*watcher, error)                  { return nil, errors.ErrUnsupported }
func (*watcher) add(string, watched) error           { return errors.ErrUnsupported }
func (*watcher) drain(func(event)) (overflowed bool) { return true }
func (*watcher) wait()                               {}
func (*watcher) setDeadline(time.Time)               {}

func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
