package safefs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked reports that another process holds a lock.
var ErrLocked = errors.New("it is in use")

// A LockMode says how a lock is taken. The locks are those of flock(2), so a lock is released when its holder exits.
type LockMode int

const (
	// Exclusive waits until nobody else holds the lock.
	Exclusive LockMode = unix.LOCK_EX
	// Shared waits until nobody holds the lock exclusively.
	Shared LockMode = unix.LOCK_SH
	// NoWait can be combined with either mode. The attempt then fails with ErrLocked instead of waiting.
	NoWait LockMode = unix.LOCK_NB
)

// LockFile locks an open file or directory until it is closed. Most callers want [LockPath].
func LockFile(file *os.File, mode LockMode) error {
	for {
		err := unix.Flock(int(file.Fd()), int(mode))
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EWOULDBLOCK):
			return ErrLocked
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
	}
}

// A Lock is held on a file or a directory until it is released.
type Lock struct{ file *os.File }

// LockPath locks an existing file or directory.
func LockPath(path string, mode LockMode) (*Lock, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := LockFile(file, mode); err != nil {
		file.Close()
		return nil, err
	}
	return &Lock{file}, nil
}

// Release releases the lock. It does nothing if l is nil or already released.
func (l *Lock) Release() {
	if l != nil {
		// A child process that is being started has a copy of the descriptor, so closing it would not be enough.
		_ = unix.Flock(int(l.file.Fd()), unix.LOCK_UN)
		l.file.Close()
	}
}
