// Package gate keeps a sandbox's own copy of the workspace in step with the user's files. Nothing in a sandbox writes those:
// the gate is the only writer, it judges each change before it lands, and it keeps what it replaces.
//
// [Open] makes the copy or brings it up to date, [Gate.Start] carries changes both ways as they happen, and [Gate.Close] lands
// the last of them. The functions in idle.go work on a copy whose sandbox is not running.
//
// The gate remembers, for each path, a stamp of both sides from when it last dealt with it: the base. A pass compares
// the two trees with that, along the paths that a watcher has heard of. A side whose stamp differs has changed.
// pass.go walks, file.go and directory.go decide, inward.go hides the secrets, judge.go refuses, and outward.go lands.
//
// All in the copy is hostile, and can change at any moment. So can the user's files. Every step goes by descriptor, follows
// no link, and displaces a file only if that is still what the step has seen.
package gate

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A History is where the changes to one workspace are recorded. All its sandboxes share it.
type History interface {
	// Dir is a lasting directory for what they share.
	Dir() string
	// Lock waits until nobody else changes the workspace or its record.
	Lock() (unlock func(), err error)
	// Segment returns the directory of the journal that takes changes now. The caller holds the lock.
	Segment() (string, error)
}

// Options describes a workspace and a sandbox of it. A copy that is opened with no sandbox to start needs only the first group.
type Options struct {
	Host    host.Host
	Store   store.Store
	Box     store.Sandbox
	History History
	// Root is the real path of the workspace.
	Root string
	// Pick is what a printed command needs to find the sandbox from where the user is, such as " -s NAME".
	Pick string
	// Observe, if set, is told of each real path that is "quarantined".
	Observe func(action, path, why string)
	// ObjectsAt, if set, is where the sandbox finds the git objects that are lent, in place of the usual directory.
	ObjectsAt string

	// GitDirs are the workspace's git directories that lie outside it.
	GitDirs []string
	Guards  spec.Guards
	// Direct lists the paths, from Root, on which something else is mounted. The gate leaves them alone.
	Direct []string
	// Shared lists the directories that the sandbox sees at their real paths. It is nil unless the sandbox is being started.
	Shared []string
	// Review holds every change in the copy until it is released.
	Review bool
	// Wall names the wall, and CanLend says that it may be able to mount an overlay.
	Wall    string
	CanLend bool
	// Progress, if set, is told how many files have been copied, while a start takes long.
	Progress func(files int64)
}

// A Gate looks after one copy.
type Gate struct {
	Options
	// dir is the slot, and files the copy of the workspace in it.
	dir, files             string
	slotLock               *safefs.Lock
	userTop, copyTop, temp *safefs.Dir
	// work holds the work directories of this start's overlays.
	work        string
	userIgnores func() string

	// mu is held for each round. It covers all below, but for what has a lock of its own.
	mu       sync.Mutex
	base     *node
	baseFile baseFile
	// settingsMu covers the lists in settings, which the goroutines of one pass share.
	settingsMu    sync.RWMutex
	settings      settings
	savedSettings []byte
	rules         *rules.Rules
	found         rules.Found
	// scrubAs has, for the target of a link such as .env, the link's path, which says how to read that file.
	scrubAs map[string]string
	writer  *journal.Writer
	// moved is set once the workspace is no longer where it was.
	moved  error
	closed bool
	// refreshDue, unless zero, is when the overlays are refreshed again, refreshPause after the last time.
	refreshDue   time.Time
	refreshPause time.Duration
	// knowsCopy says that every change in the copy has landed or is in the schedule.
	knowsCopy bool

	// seeding holds while the first copy is made, and rebooted while one is checked that the machine may have gone down with.
	seeding, rebooted bool
	// unsettled says, at a start, that the copy has changes that have not landed. sameWall says that the last start had this wall.
	unsettled, sameWall bool

	// reposMidway says that the last sync of the repositories was during a command. It may have left work for that one's end.
	reposMidway bool
	// repos is nil if the repositories are hidden. allRepos has its next sync look at each, and reposDue is when it wants one.
	repos                *git.Mirror
	allRepos, reposAgain bool
	reposDue             time.Time
	reposWait            time.Duration
	reposFailure         error

	watcher   *watcher
	polls     atomic.Bool
	lastRound time.Duration
	overlays  Overlays
	fail      func(error)
	stop      context.CancelFunc
	running   sync.WaitGroup
	// stopping keeps the alarm ringing, so that a Flush during Close cannot put the watcher back to sleep.
	stopping bool

	// displaced has the Info, by inode, of each file of the user's with several names of which the gate has displaced one.
	displaced sync.Map

	schedule schedule
	special  specialPaths
	refusals refusals
	notes    notes
	// strandNotes say where the last copy has gone. The user gets them whatever becomes of the new one.
	strandNotes []string

	// paths counts the nodes, and the others the files that were copied in or taken out, those that landed, and the names given out by spare.
	paths, copied, landed, spares atomic.Int64
	// holdsChanges says that something waits for review, hardLinks that a file with several names has landed,
	// and exposedLoan that a secret in a lent directory could not be hidden.
	holdsChanges, hardLinks, exposedLoan atomic.Bool
}

func newGate(o Options, dir string, lock *safefs.Lock) *Gate {
	o.Host.Untrusted = slices.Concat(o.Host.Untrusted, []string{o.Root, o.Store.State}, o.GitDirs)
	g := &Gate{Options: o, dir: dir, files: filepath.Join(dir, filesDir), slotLock: lock}
	g.baseFile.path = filepath.Join(dir, baseName)
	g.refusals.store = quarantine.In(o.Box.Dir)
	g.userIgnores = sync.OnceValue(func() string { return git.UserIgnores(o.Host) })
	return g
}

func (g *Gate) holdsForReview() bool {
	return g.settings.Review && (g.holdsChanges.Load() || g.repos != nil && len(g.repos.Pending()) > 0)
}

// UnderReview reports whether changes are held until they are released. That is settled at the start.
func (g *Gate) UnderReview() bool { return g.settings.Review }

func (g *Gate) observe(action, path, why string) {
	if g.Observe != nil {
		g.Observe(action, g.Root+"/"+path, why)
	}
}

// Report returns the escaped lines that the user has not had yet.
func (g *Gate) Report() []string {
	g.refusals.report(&g.notes, g.Pick)
	return g.notes.take()
}

// Close lands the last changes and lets go of the copy. ended says that no process of the sandbox is left.
// What could not land stays, for the next command in the workspace. It returns the last Report.
func (g *Gate) Close(ended bool) ([]string, error) {
	g.stopCarrying()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, nil
	}
	defer g.letGo()
	g.catchUp()
	// From here on only the sandbox's changes matter, and the next start looks at the user's.
	if g.watcher != nil {
		g.watcher.File().Close()
		g.watcher = nil
	}
	err := g.flush(context.Background(), purpose{idle: ended, last: true})
	if errors.Is(err, ErrMoved) {
		if g.differsFromBase() {
			g.notes.add("%s %s; the changes that did not land are in %s", msg.Escape(g.Root), ErrMoved, msg.Quote(g.files))
		}
		return g.Report(), nil
	}
	g.tellLeftovers()
	return g.Report(), errors.Join(err, g.rest(ended))
}

// rest stores the base, and notes that all has landed if it has.
func (g *Gate) rest(ended bool) error {
	allLanded := ended && g.knowsCopy && g.schedule.isEmpty() && g.reposFailure == nil && !g.reposAgain && !g.holdsForReview()
	if err := g.baseFile.saveIfDue(g.base); err != nil || !allLanded {
		return err
	}
	if err := g.clearBusy(); err != nil || !isSpare(g.dir) {
		return err
	}
	return errors.Join(g.clearSlot(), os.Remove(g.dir))
}

func (g *Gate) closeTrees() {
	g.userTop.Close()
	g.copyTop.Close()
	g.temp.Close()
	g.userTop, g.copyTop, g.temp = nil, nil, nil
	g.baseFile.close()
}

func (g *Gate) letGo() {
	g.closed = true
	if g.watcher != nil {
		g.watcher.File().Close()
	}
	if g.repos != nil {
		_ = g.repos.Close() // each sync has stored what it did
	}
	for _, l := range g.settings.Loans {
		l.lower.Close()
	}
	g.writer.Close()
	g.closeTrees()
	g.slotLock.Release()
}
