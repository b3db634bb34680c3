package gate

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// A refusals is the gate's hand in its sandbox's quarantine.
type refusals struct {
	store quarantine.Store

	mu sync.Mutex
	// newest has the newest item of each path, and count counts them all. They are read at first need.
	newest map[string]quarantine.Item
	count  int
	// untold has what the user has not heard of yet.
	untold map[string]verdict
}

func (r *refusals) load() {
	if r.newest != nil {
		return
	}
	items, _ := r.store.List() // if it cannot be listed, Put fails too
	r.newest, r.untold, r.count = map[string]quarantine.Item{}, map[string]verdict{}, len(items)
	for _, item := range items {
		if !item.WasMoved() {
			r.newest[item.Name()] = item
		}
	}
}

// quarantine keeps a refused version, or with nil a refused removal, for the user to look at. The copy stays as it is.
func (p *pass) quarantine(e *entry, c *safefs.Content, v verdict) error {
	var users *safefs.Content
	if dir, _ := e.in.user.open(); e.userNow.IsFile() {
		users, _ = dir.Read(e.name, e.userNow) // without it, restore only asks the user to move theirs away
		defer users.Close()
	}
	// The run gets its checkpoint, although nothing lands.
	if _, err := p.journal(); err != nil {
		return err
	}
	r := &p.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	earlier, hadOne := r.newest[e.path]
	replaces := hadOne && e.has(quarantined)
	item, err := quarantine.Item{}, errors.New("the quarantine is full")
	if replaces || r.count < quarantine.MaxItems {
		item, err = r.store.Put(quarantine.Refused{Root: p.Root, Name: e.path, Reason: v.reason, Content: c, Replaces: users})
	}
	switch {
	case isDiskFull(err):
		return err
	case err != nil:
		p.notes.add("%s did not land, and is only in the sandbox: %s", msg.Quote(v.top), describe(err))
	default:
		if r.count++; replaces && r.store.Remove(earlier) == nil {
			r.count--
		}
		r.newest[e.path], r.untold[e.path] = item, v
		p.observe("quarantined", e.path, v.reason)
	}
	e.copy, e.flags = 0, e.flags&^(own|unclosed)|quarantined
	if c != nil {
		e.copy = stampOf(c.Info)
	}
	return nil
}

// releaseQuarantine drops a path's item, since the sandbox no longer has that version or the user has it too.
func (p *pass) releaseQuarantine(e *entry) {
	if !e.has(quarantined) || p.list != nil {
		return
	}
	e.flags &^= quarantined
	r := &p.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	if item, ok := r.newest[e.path]; ok && r.store.Remove(item) == nil {
		r.count--
	}
	delete(r.newest, e.path)
	delete(r.untold, e.path)
}

// since reports whether a path's newest item is from at or after a time. The zero time covers a path with no item too.
func (r *refusals) since(path string, earliest time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.load()
	item, ok := r.newest[path]
	return earliest.IsZero() || ok && !item.Time.Before(earliest)
}

// report adds a line for each protected path that the user has not heard of.
func (r *refusals) report(to *notes, pick string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tops := map[string]string{}
	for _, v := range r.untold {
		tops[v.top] = v.reason
	}
	clear(r.untold)
	for _, top := range slices.Sorted(maps.Keys(tops)) {
		to.add("%s is in quarantine (%s)\n  paddock diff%s shows it, and paddock restore%[3]s %[1]s lands it",
			msg.Quote(top), msg.Escape(tops[top]), pick)
	}
}

// specialPaths has the paths whose two sides differ on purpose, so that they are found without a walk.
type specialPaths struct {
	mu    sync.Mutex
	flags map[string]flags
	// secretDirs has the directories that hold a secret, or did.
	secretDirs map[string]bool
	// changed says that the paths that package git is told of have changed.
	changed bool
}

const specialFlags = hidden | altered | quarantined | unclosed

func (s *specialPaths) load(top *node) (count int) {
	s.flags, s.secretDirs = map[string]flags{}, map[string]bool{}
	top.walk("", func(dir string, n *node) bool {
		if count++; n.has(specialFlags) {
			s.update(safefs.Join(dir, n.name), n.state)
		}
		return true
	})
	return count
}

func (s *specialPaths) update(path string, now state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = s.changed || (s.flags[path]^now.flags)&(altered|quarantined) != 0
	if !now.has(specialFlags) {
		delete(s.flags, path)
		return
	}
	s.flags[path] = now.flags
	if dir, _ := safefs.Split(path); now.has(hidden | altered) {
		s.secretDirs[dir] = true
	}
}

func (s *specialPaths) hasSecretIn(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.secretDirs[dir]
}

// with lists, in order, the paths that have one of the flags.
func (s *specialPaths) with(any flags) (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path, has := range s.flags {
		if has&any != 0 {
			paths = append(paths, path)
		}
	}
	slices.SortFunc(paths, strings.Compare)
	return paths
}

func (s *specialPaths) takeChanged() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.changed
	s.changed = false
	return changed
}
