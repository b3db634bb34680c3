package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// runsFile is the lock file that every `paddock run` of a sandbox holds shared, and that destroying the sandbox takes
// exclusively.
const runsFile = "runs.lock"

// ErrInUse is wrapped by the error for a sandbox in which a `paddock run` is active.
var ErrInUse = errors.New("is in use by paddock run")

// LockForRun takes a shared lock that keeps the sandbox from being destroyed, until the returned file is closed.
func (b Sandbox) LockForRun() (*os.File, error) { return b.lockRuns(safefs.Shared) }

// LockOutRuns takes an exclusive lock that keeps runs from starting, until the returned file is closed. It fails with
// ErrInUse if a run is active.
func (b Sandbox) LockOutRuns() (*os.File, error) { return b.lockRuns(safefs.Exclusive | safefs.NoWait) }

// lockRuns locks runsFile. It fails if the sandbox was destroyed while it waited, because the lock is then on a file in
// the trash.
func (b Sandbox) lockRuns(mode safefs.LockMode) (*os.File, error) {
	lock, err := os.OpenFile(filepath.Join(b.Dir, runsFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = safefs.LockFile(lock, mode)
	held, _ := lock.Stat()
	present, _ := os.Stat(lock.Name())
	switch {
	case errors.Is(err, safefs.ErrLocked):
		err = msg.WithHint(fmt.Errorf("the sandbox %s %w, or is being destroyed", b.ID, ErrInUse), "let that end first")
	case err == nil && !os.SameFile(held, present):
		err = b.removedError()
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (b Sandbox) removedError() error {
	return msg.WithHint(fmt.Errorf("the sandbox %s: %w", b.ID, fs.ErrNotExist), "it was removed just now; run the command again")
}
