package sandbox

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/replica"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

const (
	// ledgersDir, in a sandbox's directory, has a directory for each remote enclosure that may hold work.
	ledgersDir, ledgerFile = "remote", "ledger"
)

// heldBy is what it takes to fetch an enclosure's work with no supervisor. It is stored as a [record].
type heldBy struct {
	Wall      spec.Wall
	Handle    string
	Workspace workspace.Workspace
	Trees     []replica.Tree
}

// hasCopy reports whether the enclosure was given the gate's copy of the workspace, and not the user's files.
func (h heldBy) hasCopy() bool {
	return slices.ContainsFunc(h.Trees, func(t replica.Tree) bool { return t.Dir != "" })
}

// A ledger is locked by whoever looks after its enclosure. One that is not stands for work that has not come back.
type ledger struct {
	heldBy
	dir *os.File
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
	return &ledger{dir: dir}, nil
}

func newLedger(box store.Sandbox, held heldBy) (*ledger, error) {
	path := filepath.Join(box.Dir, ledgersDir, strings.ToLower(rand.Text()[:6]))
	var data bytes.Buffer
	if err := errors.Join(writeRecord(&data, held), os.MkdirAll(path, 0o700)); err != nil {
		return nil, err
	}
	l, err := lockLedger(path)
	if err != nil {
		return nil, err
	}
	l.heldBy = held
	if os.WriteFile(filepath.Join(path, ledgerFile), data.Bytes(), 0o600) != nil {
		return nil, errors.Join(fmt.Errorf("cannot write in %s", path), l.remove())
	}
	return l, nil
}

// leftLedgers locks those that nobody looks after.
func leftLedgers(box store.Sandbox) (left []*ledger) {
	entries, _ := os.ReadDir(filepath.Join(box.Dir, ledgersDir))
	for _, entry := range entries {
		path := filepath.Join(box.Dir, ledgersDir, entry.Name())
		// One with no file is being made, or its enclosure never had anything.
		if _, err := os.Lstat(filepath.Join(path, ledgerFile)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if l, err := lockLedger(path); err == nil {
			left = append(left, l)
		}
	}
	return left
}

func (l *ledger) read() error {
	f, err := os.Open(filepath.Join(l.dir.Name(), ledgerFile))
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

func (l *ledger) release() { l.dir.Close() }

func (l *ledger) remove() error {
	defer l.release()
	return os.RemoveAll(l.dir.Name())
}
