package safefs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked reports that another process holds a lock.
var ErrLocked = errors.New("it is in use")

// A Lock is held on a file or a directory until it is released, or its process ends.
type Lock struct{ file *os.File }

// TryLock takes the lock on a path for this holder alone, or fails with ErrLocked.
func TryLock(path string) (*Lock, error) { return lock(path, unix.LOCK_EX|unix.LOCK_NB) }

// WaitLock waits for the lock on a path, and takes it for this holder alone.
func WaitLock(path string) (*Lock, error) { return lock(path, unix.LOCK_EX) }

// ShareLock waits for the lock on a path, and takes it together with any others who share it.
func ShareLock(path string) (*Lock, error) { return lock(path, unix.LOCK_SH) }

func lock(path string, how int) (*Lock, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err == nil {
		return &Lock{file}, nil
	}
	file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrLocked
	}
	return nil, &os.PathError{Op: "lock", Path: path, Err: err}
}

// Release does nothing for a nil Lock.
func (l *Lock) Release() {
	if l != nil {
		// A child that is being started has a copy of the descriptor, so closing it is not enough.
		_ = unix.Flock(int(l.file.Fd()), unix.LOCK_UN)
		l.file.Close()
	}
}
