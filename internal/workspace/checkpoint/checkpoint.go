// Package checkpoint says what has changed in a workspace since an earlier time, and takes that back. Start with [Open].
//
// There are two kinds of checkpoint. A mark comes before a command, and copies nothing: the gate keeps what it replaces.
// A snapshot is taken by hand, and holds the whole project. Taking or restoring one runs no git, so nothing planted in
// a repository can run, and it follows no link, since that could lead to a masked file.
package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// These reasons have a meaning. Any other, such as "before claude", marks a checkpoint that paddock took unasked.
const (
	ByHand     = "by hand"
	BeforeUndo = "before undo"
)

const (
	// version covers the record of a snapshot, and the lists and content that it names.
	version = 1
	maxName = 64
	// maxListed bounds the omissions that a record spells out.
	maxListed = 20
)

// ErrNone reports a workspace that has no checkpoint to go back to.
var ErrNone = errors.New("there is no checkpoint of this workspace")

// A Checkpoint describes one recorded state. Its JSON fields are only ever added to.
type Checkpoint struct {
	ID     int       `json:"id"`
	Name   string    `json:"name,omitempty"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
	// Mark says that it holds nothing itself, and covers only what sandboxes have changed since.
	Mark bool `json:"mark,omitempty"`
	// Files counts the files and links of a snapshot, those in git directories aside.
	Files int `json:"files"`
	// Omitted counts the paths that a limit or an error kept out, and Omissions names the first of them.
	Omitted   int        `json:"omitted"`
	Omissions []Omission `json:"omissions,omitempty"`
}

// An Omission is a path that was left alone, with all that it holds. Path is hostile text.
type Omission struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// String names the checkpoint in a message.
func (c Checkpoint) String() string {
	what := c.Reason
	if c.Name != "" {
		what = c.Name
	}
	return fmt.Sprintf("checkpoint %d (%s, %s)", c.ID, msg.Escape(what), c.Time.Local().Format(time.DateTime))
}

// Notices returns escaped lines that say what was left out.
func (c Checkpoint) Notices() (lines []string) {
	for _, o := range c.Omissions {
		lines = append(lines, msg.Escape(fmt.Sprintf("checkpoint %d does not hold %s: %s", c.ID, o.Path, o.Why)))
	}
	if more := c.Omitted - len(c.Omissions); more > 0 {
		lines = append(lines, fmt.Sprintf("nor %d more paths", more))
	}
	return lines
}

// A record is a checkpoint as it is stored.
type record struct {
	Version int `json:"version"`
	Checkpoint
	// Lists names the content that holds the entries, in order.
	Lists []string `json:"lists"`
	scope
	// Unswept says that a sandbox of an earlier release, which wrote straight to the workspace, may have planted hooks or config.
	Unswept bool `json:"unswept,omitempty"`
	// Toward is the checkpoint that an undo without a name was going to.
	Toward int `json:"toward,omitempty"`
	// Undoing is the mark that an undo is going to, until it is through.
	Undoing int `json:"undoing,omitempty"`
}

// A scope is what a checkpoint covers. A later look uses it in place of what the sandbox has left.
type scope struct {
	Mask    []string     `json:"mask,omitempty"`
	Expose  []string     `json:"expose,omitempty"`
	GitDirs []store.Path `json:"git_dirs,omitempty"`
	// Own lists the parts of those that belong to this workspace.
	Own []store.Path `json:"own,omitempty"`
}

// A Store holds the checkpoints of one workspace. Several processes may use it at once.
type Store struct {
	host   host.Host
	state  store.Store
	ws     workspace.Workspace
	dir    string
	limits limits
	seen   atomic.Int64
}

// Open returns the store of a workspace, whose Guards say what is masked. It writes nothing.
func Open(h host.Host, st store.Store, ws workspace.Workspace) (*Store, error) {
	trees := append([]string{ws.Root}, ws.GitDirs...)
	for _, tree := range trees {
		if host.Within(tree, st.State) {
			return nil, msg.WithHint(fmt.Errorf("%s holds paddock's own state", msg.Escape(tree)), "set PADDOCK_HOME to a directory outside it")
		}
	}
	h.Untrusted = slices.Concat(h.Untrusted, trees)
	key := sha256.Sum256([]byte(ws.Root))
	return &Store{host: h, state: st, ws: ws, limits: standardLimits(), dir: filepath.Join(st.State, "checkpoints", hex.EncodeToString(key[:16]))}, nil
}

// lock waits until no other process uses the store.
func (s *Store) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(s.dir+"/records", 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	for {
		if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			// A child that is being started has a copy of the descriptor, so closing it is not enough.
			return func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_UN); dir.Close() }, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ctx.Err()
		}
		if err != nil {
			dir.Close()
			return nil, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (s *Store) recordPath(id int) string { return fmt.Sprintf("%s/records/%d.json", s.dir, id) }

func (s *Store) record(id int) (r record, err error) {
	data, err := os.ReadFile(s.recordPath(id))
	if err != nil {
		return r, err
	} else if len(data) == 0 {
		return r, fs.ErrNotExist
	}
	switch err := json.Unmarshal(data, &r); {
	case r.Version > markVersion:
		return r, msg.WithHint(fmt.Errorf("%s %w", s.recordPath(id), store.ErrNewer), "upgrade paddock")
	case err != nil || r.Version < 1 || r.ID != id:
		return r, msg.WithHint(fmt.Errorf("%s is damaged", s.recordPath(id)), "remove that file; the other checkpoints stay")
	}
	return r, nil
}

// records returns them all, oldest first.
func (s *Store) records() (all []record, _ error) {
	ids, err := numbersIn(s.dir + "/records")
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if r, err := s.record(id); err == nil {
			all = append(all, r)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return all, nil
}

// List returns the checkpoints, oldest first.
func (s *Store) List() ([]Checkpoint, error) {
	all, err := s.records()
	list := make([]Checkpoint, len(all))
	for i, r := range all {
		list[i] = r.Checkpoint
	}
	return list, err
}

// Find returns the checkpoint with that name or number.
//
// With "" it returns the newest that an undo did not take. One that paddock took unasked is passed over while nothing
// has changed since. After an undo to that default, it stays the default until the next checkpoint.
func (s *Store) Find(nameOrID string) (Checkpoint, error) {
	all, err := s.records()
	if err != nil {
		return Checkpoint{}, err
	}
	if nameOrID == "" {
		return s.latest(all)
	}
	for _, r := range all {
		if r.Name == nameOrID || strconv.Itoa(r.ID) == nameOrID {
			return r.Checkpoint, nil
		}
	}
	return Checkpoint{}, msg.WithHint(fmt.Errorf("there is no checkpoint %s", msg.Escape(msg.Clip(nameOrID))), "paddock checkpoint --list shows them; a path goes after --")
}

func (s *Store) latest(all []record) (Checkpoint, error) {
	var found record
	for i, r := range slices.Backward(all) {
		if r.Reason == BeforeUndo {
			if to := slices.IndexFunc(all, func(to record) bool { return to.ID == r.Toward }); to >= 0 {
				return all[to].Checkpoint, nil
			}
			continue
		}
		if r.Reason == ByHand || i == 0 {
			return r.Checkpoint, nil
		}
		if r.Mark || !slices.Equal(r.Lists, found.Lists) {
			if changes, err := s.Changes(context.Background(), r.Checkpoint); err != nil || !changes.Empty() {
				return r.Checkpoint, err
			}
		}
		found = r
	}
	if found.ID == 0 {
		return Checkpoint{}, msg.WithHint(ErrNone, "one is made when a sandbox first changes something, and by paddock checkpoint")
	}
	return found.Checkpoint, nil
}

func checkName(name string, all []record) error {
	for i, c := range []byte(name) {
		letter := c|0x20 >= 'a' && c|0x20 <= 'z'
		if i >= maxName || !letter && (i == 0 || !strings.ContainsRune("0123456789._-", rune(c))) {
			return msg.WithHint(fmt.Errorf("%s cannot name a checkpoint", msg.Escape(msg.Clip(name))),
				fmt.Sprintf("start with a letter, and use up to %d letters, digits, dots, dashes and underscores", maxName))
		}
	}
	if name != "" && slices.ContainsFunc(all, func(r record) bool { return r.Name == name }) {
		return msg.WithHint(fmt.Errorf("there is already a checkpoint %s", name), "choose another name, or run paddock checkpoint --remove "+name)
	}
	return nil
}

// Take records the workspace as it is, and prunes old checkpoints. name may be empty. Show the user its Notices.
func (s *Store) Take(ctx context.Context, name, reason string) (Checkpoint, error) {
	unlock, err := s.lock(ctx)
	if err != nil {
		return Checkpoint{}, err
	}
	defer unlock()
	all, err := s.records()
	if err == nil {
		err = checkName(name, all)
	}
	if err != nil {
		return Checkpoint{}, err
	}
	sc := &scan{Store: s, keep: true}
	if err := sc.run(ctx); err != nil {
		return Checkpoint{}, err
	}
	r, err := s.commit(sc, record{Checkpoint: Checkpoint{Name: name, Reason: reason}})
	if err != nil {
		return Checkpoint{}, err
	}
	return r.Checkpoint, s.prune(append(all, r), sc.batch.afterCrash)
}

// commit completes a record from a scan, and stores it once all that it names is on the disk.
func (s *Store) commit(sc *scan, r record) (_ record, err error) {
	last, err := s.lastID()
	if err != nil {
		return r, err
	}
	r.Version, r.ID, r.Time, r.scope = version, last+1, sc.began.UTC(), sc.scope
	for _, e := range sc.entries {
		if e.kind == Unread && e.text != whyMasked {
			if r.Omitted++; r.Omitted <= maxListed {
				r.Omissions = append(r.Omissions, Omission{e.path, e.text})
			}
		} else if e.role == work && (e.kind == Regular || e.kind == Symlink) {
			r.Files++
		}
	}
	if r.Lists, err = sc.batch.putLists(sc.entries); err == nil {
		err = sc.batch.settle()
	}
	if err == nil && sc.learned.Load() {
		err = s.saveCache(sc.entries)
	}
	if err != nil {
		return r, unwritable(err)
	}
	return r, errors.Join(s.writeRecord(r), os.RemoveAll(s.dir+"/new"))
}

// writeRecord waits for the disk.
func (s *Store) writeRecord(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(s.dir + "/records")
	if err != nil {
		return err
	}
	defer root.Close()
	if err := safefs.ReplaceFile(root, filepath.Base(s.recordPath(r.ID)), data); err != nil {
		return unwritable(err)
	}
	return syncPath(root.Name())
}

func unwritable(err error) error {
	return msg.WithHint(fmt.Errorf("storing a checkpoint: %w", err), "make room there, or remove old ones with paddock checkpoint --remove")
}
