package login

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// lockTimeout outlasts the lock of an agent that was killed.
	lockTimeout  = refreshLockStale + 15*time.Second
	pollInterval = 25 * time.Millisecond

	// Claude Code's locks are directories. Their holder touches them at this interval, and anyone may remove one that
	// has been left untouched for longer than its limit.
	touchInterval    = 5 * time.Second
	refreshLockStale = time.Minute
	writeLockStale   = 15 * time.Second
)

// waitForLock calls try until it no longer fails with safefs.ErrLocked.
func waitForLock(ctx context.Context, path string, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for {
		err := try()
		if !errors.Is(err, safefs.ErrLocked) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", path, err)
		case <-time.After(pollInterval):
		}
	}
}

// lockAmongSupervisors takes the lock that every paddock of this user needs for a refresh.
func lockAmongSupervisors(ctx context.Context, dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	var lock *safefs.Lock
	err = waitForLock(ctx, dir, func() (err error) {
		lock, err = safefs.LockPath(dir, safefs.Exclusive|safefs.NoWait)
		return err
	})
	return lock.Release, err
}

// lockForRefresh takes the locks under which the agent itself refreshes, in its order. Only Claude Code has any.
func lockForRefresh(ctx context.Context, store spec.LoginStore) (unlock func(), err error) {
	if store.LockDir == "" || store.Format != spec.ClaudeLogin {
		return func() {}, nil
	}
	unlockFirst, err := lockByDirectory(ctx, filepath.Join(store.LockDir, ".oauth_refresh.lock"), refreshLockStale)
	if err != nil {
		return nil, err
	}
	unlockSecond, err := lockByDirectory(ctx, store.LockDir+".lock", refreshLockStale)
	// Where the parent directory is read-only, Claude Code does without the second lock too.
	if errors.Is(err, fs.ErrPermission) {
		return unlockFirst, nil
	}
	if err != nil {
		unlockFirst()
		return nil, err
	}
	return func() {
		unlockSecond()
		unlockFirst()
	}, nil
}

// lockForWrite takes the lock under which the agent itself writes its store.
func lockForWrite(ctx context.Context, store spec.LoginStore) (unlock func(), err error) {
	if store.LockDir == "" {
		return func() {}, nil
	}
	switch store.Format {
	case spec.ClaudeLogin:
		return lockByDirectory(ctx, filepath.Join(store.LockDir, ".storage-write.lock"), writeLockStale)
	case spec.CodexLogin:
		return lockByFile(ctx, filepath.Join(store.LockDir, "auth.json.lock"))
	default:
		return func() {}, nil
	}
}

// lockByFile locks a file with flock(2), and creates it if needed.
func lockByFile(ctx context.Context, path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	err = waitForLock(ctx, path, func() error { return safefs.LockFile(file, safefs.Exclusive|safefs.NoWait) })
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// lockByDirectory takes a lock by creating a directory, and keeps touching it until unlock is called.
func lockByDirectory(ctx context.Context, path string, staleAfter time.Duration) (unlock func(), err error) {
	err = waitForLock(ctx, path, func() error {
		err := os.Mkdir(path, 0o700)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		info, err := os.Lstat(path)
		if err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(path) // If this fails, the wait ends with a timeout.
		}
		return safefs.ErrLocked
	})
	if err != nil {
		return nil, err
	}
	released := make(chan struct{})
	var touching sync.WaitGroup
	touching.Go(func() {
		for {
			select {
			case <-released:
				return
			case now := <-time.After(touchInterval):
				_ = os.Chtimes(path, now, now) // A refresh ends well before an untouched lock is stale.
			}
		}
	})
	return func() {
		close(released)
		touching.Wait()
		_ = os.Remove(path) // A lock that is left behind goes stale.
	}, nil
}
