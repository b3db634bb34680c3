package sandbox

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

const (
	// pendingDir is a subdirectory of the sandbox's directory. It has a recovery directory for each remote pod or
	// container that may hold work.
	pendingDir = "remote"
	// recordFile is the file of a recovery directory that stores the recoveryInfo.
	recordFile = "ledger"
)

// recoveryInfo is everything that is needed to fetch the work from a remote pod or container whose supervisor is gone.
// It is stored as a [record].
type recoveryInfo struct {
	Wall   spec.Wall
	Handle string
	// Volume is set if the replicas are in a volume, and so outlive the pod or container.
	Volume    wall.Volume
	Workspace workspace.Workspace
	Trees     []replica.Tree
}

// usesGateCopy reports whether the replicas were made from the gate's copy of the workspace. Records of version 1
// describe replicas of the user's own files.
func (h recoveryInfo) usesGateCopy() bool {
	return slices.ContainsFunc(h.Trees, func(t replica.Tree) bool { return t.Dir != "" })
}

// A recoveryDir is a locked directory on the host that holds the recoveryInfo and the sync state of one remote pod or
// container. The process that manages the pod or container holds the lock. An unlocked directory in pendingDir
// therefore stands for work that has not been synced back.
type recoveryDir struct {
	recoveryInfo
	lock *safefs.Lock
	path string
}

// lockRecoveryDir locks the directory at path without reading it. It fails if the lock is already held.
func lockRecoveryDir(path string) (*recoveryDir, error) {
	lock, err := safefs.LockPath(path, safefs.Exclusive|safefs.NoWait)
	if err != nil {
		return nil, err
	}
	return &recoveryDir{lock: lock, path: path}, nil
}

// newRecoveryPath returns a path in pendingDir that has not been used before. It must be new, because the gate's
// reservations and the names of conflict files are derived from it.
func newRecoveryPath(box store.Sandbox) string {
	return filepath.Join(box.Dir, pendingDir, strings.ToLower(rand.Text()[:6]))
}

// newRecoveryDir creates and locks a recovery directory, and writes its record.
func newRecoveryDir(path string, held recoveryInfo) (*recoveryDir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	recovery, err := lockRecoveryDir(path)
	if err != nil {
		return nil, err
	}
	if err := recovery.write(held); err != nil {
		return nil, errors.Join(err, recovery.remove())
	}
	return recovery, nil
}

// write replaces the record, on disk and in memory.
func (d *recoveryDir) write(held recoveryInfo) error {
	var data bytes.Buffer
	if err := writeRecord(&data, held); err != nil {
		return err
	}
	if safefs.WriteCache(filepath.Join(d.path, recordFile), data.Bytes()) != nil {
		return fmt.Errorf("cannot write in %s", d.path)
	}
	d.recoveryInfo = held
	return nil
}

// unlockedRecoveryDirs yields the recovery directories that no process holds, from the subdirectory dir of the
// sandbox's directory. Each is locked when it is yielded, and the caller must release it.
func unlockedRecoveryDirs(box store.Sandbox, dir string) iter.Seq[*recoveryDir] {
	return func(yield func(*recoveryDir) bool) {
		entries, _ := os.ReadDir(filepath.Join(box.Dir, dir))
		for _, entry := range entries {
			// A directory without a record is still being created, or its pod or container never received any files.
			path := filepath.Join(box.Dir, dir, entry.Name())
			if !hasRecordFile(path) {
				continue
			}
			recovery, err := lockRecoveryDir(path)
			if err != nil {
				continue
			}
			if !hasRecordFile(path) {
				// The previous holder of the lock has just moved the directory.
				recovery.release()
				continue
			}
			if !yield(recovery) {
				return
			}
		}
	}
}

func hasRecordFile(path string) bool {
	_, err := os.Lstat(filepath.Join(path, recordFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// read loads the record from disk.
func (d *recoveryDir) read() error {
	f, err := os.Open(filepath.Join(d.path, recordFile))
	if err != nil {
		return err
	}
	defer f.Close()
	d.recoveryInfo, err = readRecord(f)
	if err != nil {
		return fmt.Errorf("%s %w", f.Name(), err)
	}
	return nil
}

// unfilledFile is a marker that stays in a recovery directory until the first sync of a start has finished. Until then
// the remote side holds no work, but it may have files that the sync state does not list yet, which a rescue would
// mistake for new ones.
const unfilledFile = "unfilled"

func (d *recoveryDir) isUnfilled() bool {
	_, err := os.Lstat(filepath.Join(d.path, unfilledFile))
	return err == nil
}

func (d *recoveryDir) markUnfilled() error {
	return os.WriteFile(filepath.Join(d.path, unfilledFile), nil, 0o600)
}

func (d *recoveryDir) markFilled() error { return os.RemoveAll(filepath.Join(d.path, unfilledFile)) }

// release unlocks the directory and leaves it in place.
func (d *recoveryDir) release() { d.lock.Release() }

// remove deletes the directory and releases its lock.
func (d *recoveryDir) remove() error {
	defer d.release()
	return os.RemoveAll(d.path)
}

// moveTo renames the directory, which stays locked.
func (d *recoveryDir) moveTo(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.Rename(d.path, path); err != nil {
		return err
	}
	d.path = path
	return nil
}

// finish is called once all work has been synced back. It moves the directory of a volume to volumesDir for the next
// start, and removes any other. It releases the lock.
func (d *recoveryDir) finish() error {
	if d.Volume.Name == "" {
		return d.remove()
	}
	defer d.release()
	boxDir := filepath.Dir(filepath.Dir(d.path))
	return d.moveTo(filepath.Join(boxDir, volumesDir, d.Volume.Name))
}
