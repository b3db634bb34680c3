package store

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// runsFile is locked by every `run` of the sandbox, and alone by its destruction.
const runsFile = "runs.lock"

// ErrInUse reports a sandbox of which a run is under way.
var ErrInUse = errors.New("is in use by paddock run")

// Hold keeps the sandbox from being destroyed until the file is closed.
func (b Sandbox) Hold() (*os.File, error) { return b.lockRuns(unix.LOCK_SH) }

// Claim fails with ErrInUse if the sandbox is held, and otherwise keeps it from that until the file is closed.
func (b Sandbox) Claim() (*os.File, error) { return b.lockRuns(unix.LOCK_EX | unix.LOCK_NB) }

func (b Sandbox) lockRuns(how int) (*os.File, error) {
	lock, err := os.OpenFile(filepath.Join(b.Dir, runsFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), how)
	}
	held, _ := lock.Stat()
	switch present, _ := os.Stat(lock.Name()); {
	case errors.Is(err, unix.EWOULDBLOCK):
		err = msg.WithHint(fmt.Errorf("the sandbox %s %w, or is being destroyed", b.ID, ErrInUse), "let that end first")
	case err == nil && !os.SameFile(held, present):
		err = b.removed()
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (b Sandbox) removed() error {
	return msg.WithHint(fmt.Errorf("the sandbox %s: %w", b.ID, fs.ErrNotExist), "it was removed just now; run the command again")
}

// Kept is where the things are that outlast a sandbox, laid out as in its own directory. All in it is hostile.
func (s Store) Kept(workspace string, id ID) string {
	sum := sha256.Sum256([]byte(workspace))
	return filepath.Join(s.State, "kept", hex.EncodeToString(sum[:16]), id.Namespace, id.Name)
}

// KeptAnywhere lists what is Kept under that name, for any workspace.
func (s Store) KeptAnywhere(id ID) []string {
	dirs, _ := fs.Glob(os.DirFS(s.State), "kept/*/"+id.Namespace+"/"+id.Name) // a name holds no pattern
	for i, dir := range dirs {
		dirs[i] = filepath.Join(s.State, dir)
	}
	return dirs
}

func (s Store) trash(id ID) string { return filepath.Join(s.State, "trash", id.Namespace, id.Name) }

// Retire moves the paths in a sandbox's directory that match patterns to the directory kept, and then, in
// one step, the sandbox to the trash. Nothing may be running in it. Cut short, it leaves a sandbox that is whole at its next use.
func (s Store) Retire(box Sandbox, patterns []string, kept string) error {
	unlock, err := lockDir(box.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	for _, pattern := range patterns {
		if err := moveMatching(box.Dir, kept, strings.Split(pattern, "/")); err != nil {
			return fmt.Errorf("keeping %s: %w", pattern, err)
		}
	}
	if err := os.MkdirAll(s.trash(box.ID), 0o700); err != nil {
		return err
	}
	return os.Rename(box.Dir, filepath.Join(s.trash(box.ID), rand.Text()))
}

// EmptyTrash removes what was retired under that name, and reports whether there was any.
func (s Store) EmptyTrash(id ID) (bool, error) { return s.Discard(s.trash(id)) }

// Discard removes a tree of the store's with the directories that held only it, and reports whether it was there.
func (s Store) Discard(dir string) (bool, error) {
	if _, err := os.Lstat(dir); err != nil {
		return false, absentIsFine(err)
	}
	err := removeTree(dir)
	for dir = filepath.Dir(dir); filepath.Dir(dir) != s.State && os.Remove(dir) == nil; {
		dir = filepath.Dir(dir)
	}
	return true, err
}

// bringBack gives a sandbox what was kept of an earlier one with its name and workspace.
func (s Store) bringBack(box Sandbox) error {
	kept := s.Kept(string(box.Record.Workspace), box.ID)
	if _, err := os.Lstat(kept); err != nil {
		return absentIsFine(err)
	}
	unlock, err := lockDir(box.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	if now, _ := s.Find(box.ID); now.Record.Seed != box.Record.Seed {
		return box.removed()
	}
	if err = moveMatching(kept, box.Dir, []string{"*"}); err == nil {
		_, err = s.Discard(kept)
	}
	if err != nil {
		return msg.WithHint(fmt.Errorf("bringing back what was kept of %s: %w", box.ID, err), "move "+kept+" away")
	}
	return nil
}
