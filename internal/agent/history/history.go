// Package history lets the sandboxes of one project read each other's conversations and memory.
//
// There is no shared copy that two could write. A sandbox that starts an agent borrows: it copies what it
// lacks from the homes of the others, and from what was kept of those that were destroyed. A copy stays
// the lender's until it is written to. Every home is hostile; the ledger beside it is not.
package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// LedgerName is the file, beside a home, that must be kept with it.
	LedgerName = "conversations.json"
	lockName   = "conversations.lock"

	ledgerVersion = 1
	maxLedger     = 64 << 20
)

// A ledger says whose a home is, and what in it came from another.
type ledger struct {
	Version   int          `json:"version"`
	Owner     store.Path   `json:"owner"` // where the sandbox is kept once it is destroyed, which names it for good
	Workspace store.Path   `json:"workspace"`
	Project   []store.Path `json:"project"`
	// GitDir is set for a linked worktree.
	GitDir store.Path `json:"git_dir,omitempty"`
	// Loans is by the copy's path in the home.
	Loans map[string]loan `json:"loans,omitempty"`
	// Seen has, by lender and path, the files that need no second look.
	Seen map[string]stamp `json:"seen,omitempty"`
}

type loan struct {
	// From is empty where the copy took the place of the sandbox's own file.
	From store.Path `json:"from,omitempty"`
	// Sum is the hash of the original.
	Sum  string `json:"sum"`
	Copy stamp  `json:"copy"`
}

type stamp struct {
	Size int64 `json:"size"`
	Time int64 `json:"time"`
}

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// borrowed reports whether f is still another's, as it was copied.
func (l *ledger) borrowed(f file) bool {
	loan := l.Loans[f.path]
	return loan.From != "" && loan.Copy == f.stamp
}

// project names the repositories of a workspace by their common git directories. One that is no repository
// is named by where its own would be, so git init changes nothing.
func project(r store.Record, gitDirs []string) (dirs []store.Path) {
	// A ticket's folders have git directories of their own, which stand for the user's.
	if r.Ticket != nil {
		gitDirs = nil
		for _, repo := range r.Ticket.Repos {
			gitDirs = append(gitDirs, repo.GitDir)
		}
	}
	for _, dir := range gitDirs {
		dirs = append(dirs, store.Path(dir))
	}
	if slices.Sort(dirs); len(dirs) == 0 {
		return []store.Path{store.Path(filepath.Join(string(r.Workspace), ".git"))}
	}
	return slices.Compact(dirs)
}

func readLedger(dir string) (*ledger, error) {
	l := &ledger{Version: ledgerVersion, Loans: map[string]loan{}, Seen: map[string]stamp{}}
	path := filepath.Join(dir, LedgerName)
	data, err := safefs.ReadFile(os.OpenFile, path, maxLedger)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err == nil {
		err = json.Unmarshal(data, l)
	}
	if err != nil || l.Loans == nil || l.Seen == nil {
		return nil, fmt.Errorf("%s is damaged; remove it", path)
	} else if l.Version > ledgerVersion {
		return nil, fmt.Errorf("%s: %w", path, store.ErrNewer)
	}
	return l, nil
}

// edit changes the home in a sandbox's directory and its ledger, which is saved even after an error.
func edit(dir string, change func(home *os.Root, l *ledger) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	lock, err := root.OpenFile(lockName, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	l, err := readLedger(dir)
	if err != nil {
		return err
	}
	home, err := root.OpenRoot(store.HomeName)
	if err != nil {
		return err
	}
	defer home.Close()
	before, _ := json.Marshal(l) // strings and numbers cannot fail
	err = change(home, l)
	if after, _ := json.Marshal(l); !slices.Equal(before, after) {
		err = errors.Join(err, safefs.ReplaceFile(root, LedgerName, after))
	}
	return err
}

// holders lists the directories that have a ledger, in a part of the state: "sandboxes/*/*" or "kept/*/*/*".
func holders(st store.Store, part string) []string {
	found, _ := fs.Glob(os.DirFS(st.State), part+"/"+LedgerName) // the pattern is well formed
	for i, path := range found {
		found[i] = filepath.Join(st.State, filepath.Dir(path))
	}
	return found
}

// GiveBack removes from a sandbox the copies that are still another's, so that only its own are kept.
func GiveBack(box store.Sandbox) error {
	return drop(box.Dir, func(store.Path) bool { return true })
}

// Recall removes from every sandbox what it has borrowed of the one that is kept at that place.
func Recall(st store.Store, kept string) error {
	var errs []error
	for _, dir := range holders(st, "sandboxes/*/*") {
		errs = append(errs, drop(dir, func(from store.Path) bool { return string(from) == kept }))
	}
	return errors.Join(errs...)
}

func drop(dir string, due func(store.Path) bool) error {
	// A ledger that cannot be read names nothing to remove.
	if l, _ := readLedger(dir); l == nil || len(l.Loans) == 0 {
		return nil
	}
	err := edit(dir, func(home *os.Root, l *ledger) error {
		for path, loan := range l.Loans {
			if loan.From == "" || !due(loan.From) {
				continue
			}
			if f, err := look(home, path); err == nil && l.borrowed(f) {
				if err := remove(home, path); err != nil {
					return err
				}
				delete(l.Loans, path)
				clear(l.Seen)
			}
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
