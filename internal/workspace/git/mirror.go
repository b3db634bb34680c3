// Package git holds all that paddock knows of git's files.
//
// Its main part is the Mirror. The sandbox has its own copy of each git directory, so git works whole inside, and
// the Mirror carries changes both ways. Outward it carries only data, which it parses and writes anew: objects,
// refs, the index, the state of a merge or rebase, and a few settings. So git on the host is safe at every moment.
//
// Each kind of data is merged three ways, against a base that is what both sides had when they last agreed. What
// lands is written to an undo log first, which ReadHistory reads.
package git

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxGitEntries bounds the .git entries of a workspace, and the git directories that one pass looks at.
	maxGitEntries = 20_000
	// maxNotices bounds the different lines that a Mirror shows.
	maxNotices = 200
	// At a Boundary, a pass that meets a lock is repeated a few times, since git seldom holds one for long.
	boundaryTries = 5
	boundaryPause = 20 * time.Millisecond
)

// A Mirror keeps the user's git directories and the sandbox's copies of them in step.
//
// Found, Touch, Dirty and Owns may be called at any time. The other queries may be called together, but not
// during Sync or Drop, for which the caller holds a lock on the workspace.
type Mirror struct {
	opts Options
	// id names the sandbox in the name of a ref in conflict.
	id     string
	memory *memory
	// opened is a little before this process began to land anything, since the times of files lag behind the clock.
	opened time.Time

	// mu guards the four maps below. Their keys are absolute paths.
	mu sync.RWMutex
	// dirty holds the .git entries and other top git directories that have been touched.
	dirty map[string]bool
	// found holds the .git entries that are not yet in memory.
	found map[string]bool
	owned map[string]bool
	views map[string]*repoView

	protection *configWalk
	// lists is a digest of the last pass's Quarantined and Altered.
	lists string
	// waiting has the time at which each deletion was first put off, and failing that of a git directory's first failure.
	waiting, failing map[string]time.Time
	// present has, for each git directory, the sandbox's loose objects that need no second look.
	present map[string]map[string]bool
	said    map[string]bool
}

// OpenMirror reads what a Mirror last saw. It writes nothing.
func OpenMirror(opts Options) (*Mirror, error) {
	opts.LendDir = cmp.Or(opts.LendDir, layout.RunDir+"/objects")
	m := &Mirror{
		opts: opts, id: digestOf(opts.StateDir)[:8], memory: &memory{dir: opts.StateDir}, opened: time.Now().Add(-clockTick),
		dirty: map[string]bool{}, found: map[string]bool{}, owned: map[string]bool{}, views: map[string]*repoView{},
		failing: map[string]time.Time{}, present: map[string]map[string]bool{}, said: map[string]bool{},
	}
	if err := m.memory.load(); err != nil {
		return nil, stateError(err, opts.StateDir)
	}
	for dir := range m.memory.workspace.tables[tableOwned] {
		m.owned[dir] = true
	}
	m.Found(".git")
	clear(m.dirty)
	m.refreshProtection()
	return m, nil
}

func stateError(err error, dir string) error {
	return msg.WithHint(fmt.Errorf("keeping track of git: %w", err), "check that "+msg.Escape(dir)+" is yours, and that its disk has room")
}

// Close releases what the Mirror has cached. Each Sync has already saved its work.
func (m *Mirror) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.views)
	return nil
}

// Found says that an entry named .git is, or was, at a path on either side. It is remembered from the next Sync on.
func (m *Mirror) Found(name string) {
	if path.Base(name) != ".git" || !isLocalPath(name) {
		return
	}
	entry := path.Join(m.opts.Root, name)
	trees := newTrees(m.opts)
	defer trees.close()
	owned := trees.ownedBy(entry)
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.found) < maxGitEntries {
		m.found[entry], m.dirty[entry] = true, true
	}
	if owned != "" {
		m.owned[owned], m.dirty[owned] = true, true
	}
}

func isLocalPath(name string) bool {
	return name == path.Clean(name) && !path.IsAbs(name) && !strings.HasPrefix(name, "../")
}

// Owns reports whether a path is, or lies in, a git directory with another name that a .git file of the user's names.
func (m *Mirror) Owns(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for dir := range m.owned {
		dir = dir[len(m.opts.Root)+1:]
		if len(name) >= len(dir) && strings.EqualFold(name[:len(dir)], dir) && (len(name) == len(dir) || name[len(dir)] == '/') {
			return true
		}
	}
	return false
}

// Touch says that something has changed in a directory that Options.Watch was given with this key.
func (m *Mirror) Touch(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dirty[key] = true
}

// Dirty reports whether a Sync that is not All has anything to look at.
func (m *Mirror) Dirty() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.dirty) > 0
}

// Sync brings both sides in step. What is wrong with one repository is shown by Notify, and stops no other.
// An error says that the Mirror's own files cannot be kept, or that ctx has ended.
func (m *Mirror) Sync(ctx context.Context, pass Pass) (Result, error) {
	lists := digestOf(strings.Join(slices.Sorted(slices.Values(pass.Quarantined)), "\n"), strings.Join(slices.Sorted(slices.Values(pass.Altered)), "\n"))
	pass.Boundary = pass.Boundary || pass.Idle
	pass.All = pass.All || pass.Boundary || lists != m.lists
	m.lists = lists
	var result Result
	for try := 1; ; try++ {
		r := m.newRun(ctx, pass, &result)
		r.lastTry = pass.Boundary && try == boundaryTries
		err := r.do()
		if err != nil || !result.Again || !pass.Boundary || r.lastTry {
			slices.Sort(result.Entries)
			result.Entries = slices.Compact(result.Entries)
			return result, err
		}
		result.Again = false
		time.Sleep(boundaryPause)
	}
}

// Drop throws away what has not landed, and keeps the sandbox's private config and hooks. No process of the sandbox may exist.
func (m *Mirror) Drop(ctx context.Context) error {
	r := m.newRun(ctx, Pass{All: true, Boundary: true, Idle: true}, new(Result))
	r.dropping, r.lastTry = true, true
	return r.do()
}

// takeDirty moves what has been found into memory, and returns what has been touched.
func (m *Mirror) takeDirty() map[string]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found[m.opts.Root+"/.git"] = true
	for entry := range m.found {
		if len(m.memory.workspace.tables[tableEntries]) < maxGitEntries {
			m.memory.workspace.set(tableEntries, entry, "yes")
		}
	}
	for dir := range m.owned {
		m.memory.workspace.set(tableOwned, dir, "yes")
	}
	for dir := range m.memory.workspace.tables[tableOwned] {
		m.owned[dir] = true
	}
	dirty := maps.Clone(m.dirty)
	clear(m.found)
	clear(m.dirty)
	return dirty
}

func (m *Mirror) disown(dir string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.owned, dir)
	m.memory.workspace.set(tableOwned, dir, "")
}

// say shows the user a line, once.
func (m *Mirror) say(format string, args ...any) {
	line := msg.Escape(fmt.Sprintf(format, args...))
	if m.opts.Notify != nil && !m.said[line] && len(m.said) < maxNotices {
		m.said[line] = true
		m.opts.Notify(line)
	}
}

// makeOutsideCopies makes the directories that are mounted for the git directories outside the workspace.
func (m *Mirror) makeOutsideCopies() error {
	for _, dir := range m.opts.Outside {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return nil
}
