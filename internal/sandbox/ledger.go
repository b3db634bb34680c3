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

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

const (
	// ledgersDir, in a sandbox's directory, has a directory for each remote enclosure that may hold work.
	ledgersDir, ledgerFile = "remote", "ledger"
)

// heldBy is what it takes to fetch an enclosure's work with no supervisor. It is stored as a [record].
type heldBy struct {
	Wall   spec.Wall
	Handle string
	// Volume is set if the copies outlast the enclosure.
	Volume    wall.Volume
	Workspace workspace.Workspace
	Trees     []replica.Tree
}

// hasCopy reports whether the enclosure was given the gate's copy of the workspace, and not the user's files.
func (h heldBy) hasCopy() bool {
	return slices.ContainsFunc(h.Trees, func(t replica.Tree) bool { return t.Dir != "" })
}

// A ledger is locked by whoever looks after its enclosure. One in ledgersDir that is not stands for work that has not come back.
type ledger struct {
	heldBy
	dir  *os.File
	path string
}

func lockLedger(path string) (*ledger, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		dir.Close()
		return nil, err
	}
	return &ledger{dir: dir, path: path}, nil
}

// newLedgerPath returns a name that no earlier enclosure has had, as the gate's reservations and the names of conflicts go by it.
func newLedgerPath(box store.Sandbox) string {
	return filepath.Join(box.Dir, ledgersDir, strings.ToLower(rand.Text()[:6]))
}

func newLedger(path string, held heldBy) (*ledger, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	l, err := lockLedger(path)
	if err != nil {
		return nil, err
	}
	if err := l.write(held); err != nil {
		return nil, errors.Join(err, l.remove())
	}
	return l, nil
}

func (l *ledger) write(held heldBy) error {
	var data bytes.Buffer
	if err := writeRecord(&data, held); err != nil {
		return err
	}
	if safefs.WriteCache(filepath.Join(l.path, ledgerFile), data.Bytes()) != nil {
		return fmt.Errorf("cannot write in %s", l.path)
	}
	l.heldBy = held
	return nil
}

// freeLedgers locks, one by one, those in a directory of the sandbox's that nobody looks after. The caller must release each.
func freeLedgers(box store.Sandbox, dir string) iter.Seq[*ledger] {
	return func(yield func(*ledger) bool) {
		entries, _ := os.ReadDir(filepath.Join(box.Dir, dir))
		for _, entry := range entries {
			// One with no file is being made, or its enclosure never had anything.
			path := filepath.Join(box.Dir, dir, entry.Name())
			if !hasLedgerFile(path) {
				continue
			}
			l, err := lockLedger(path)
			if err != nil {
				continue
			}
			if !hasLedgerFile(path) {
				l.release() // its last holder has just moved it
			} else if !yield(l) {
				return
			}
		}
	}
}

func hasLedgerFile(path string) bool {
	_, err := os.Lstat(filepath.Join(path, ledgerFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func (l *ledger) read() error {
	f, err := os.Open(filepath.Join(l.path, ledgerFile))
	if err != nil {
		return err
	}
	defer f.Close()
	l.heldBy, err = readRecord(f)
	if err != nil {
		return fmt.Errorf("%s %w", f.Name(), err)
	}
	return nil
}

// unfilledFile is in a ledger until the first sync of a start is through. Till then the enclosure holds no work, but may have
// files that the ledger lacks, and that a rescue would take for new ones.
const unfilledFile = "unfilled"

func (l *ledger) isUnfilled() bool {
	_, err := os.Lstat(filepath.Join(l.path, unfilledFile))
	return err == nil
}

func (l *ledger) markUnfilled() error {
	return os.WriteFile(filepath.Join(l.path, unfilledFile), nil, 0o600)
}

func (l *ledger) markFilled() error { return os.RemoveAll(filepath.Join(l.path, unfilledFile)) }

func (l *ledger) release() { l.dir.Close() }

func (l *ledger) remove() error {
	defer l.release()
	return os.RemoveAll(l.path)
}

// moveTo keeps the lock.
func (l *ledger) moveTo(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := os.Rename(l.path, path); err != nil {
		return err
	}
	l.path = path
	return nil
}

// settle is for when all work has come back. The ledger of a volume is kept for the next start, and any other is removed.
func (l *ledger) settle() error {
	if l.Volume.Name == "" {
		return l.remove()
	}
	defer l.release()
	boxDir := filepath.Dir(filepath.Dir(l.path))
	return l.moveTo(filepath.Join(boxDir, volumesDir, l.Volume.Name))
}
