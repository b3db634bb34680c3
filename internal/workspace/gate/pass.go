package gate

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A path past these limits is not carried, and the user is told.
const (
	maxDepth = 256
	maxPath  = 4000
	maxPaths = 10_000_000
)

// A purpose says why a pass runs, and so what it may do.
type purpose struct {
	// boundary says that a command starts or has ended, so nothing is put off.
	boundary bool
	// idle says that no process of the sandbox exists.
	idle bool
	// starting prepares the copy for a sandbox, and last is the final pass after one.
	starting, last bool
	// release picks the changes that land although the copy is under review.
	release func(path string) bool
	// discard picks the changes that are thrown away, and list takes each change in place of anything being done.
	discard func(e *entry) bool
	list    func(e *entry)
}

// A pass is one walk over both trees, along a todo. It works on several directories at once.
type pass struct {
	*Gate
	purpose
	ctx     context.Context
	workers chan struct{}

	// landing is held while a change is judged and landed: see beginLanding.
	landing sync.RWMutex
	// shared covers the next three.
	shared sync.Mutex
	unlock func()
	// writerIsCurrent says that the Gate's writer is known to be that of the newest checkpoint.
	writerIsCurrent bool
	// gitDirs remembers which of the user's directories git would take for a bare repository.
	gitDirs map[string]bool

	// reposChanged says that a .git entry has come, changed or gone, and loansStale that an overlay's cache is out of date.
	reposChanged, loansStale atomic.Bool
	diskFull                 atomic.Bool
}

// A place is a directory that a pass is in.
type place struct {
	parent *place
	path   string
	depth  int
	user   side
	copy   side
	// lower says what a name means that the copy lacks, and loan is the lent directory that this one is or lies in.
	lower lowerKind
	loan  *loan
	// misspelt says that the path has another spelling of .git in it.
	misspelt bool
	// unfinished says that something at or below it was put off, or has failed.
	unfinished atomic.Bool

	bulkOnce, ignoreOnce sync.Once
	bulk                 string
	ignores              ignoreRules
}

// An entry is one name in a place, with what both sides have there now.
type entry struct {
	*node
	in   *place
	path string
	// userNow and copyNow are valid once look has been called.
	userNow, copyNow safefs.Info
	scope            scope
	todo             *todo
	// userLists is false if the user's directory was listed, and has no name that is spelt just so.
	userLists bool
	// copyListsOther says that the copy's directory was listed, and had this name only in another spelling.
	copyListsOther bool
	// recorded is the state that the base's file has.
	recorded state
}

func (g *Gate) newPass(ctx context.Context, why purpose) *pass {
	return &pass{Gate: g, purpose: why, ctx: ctx, workers: make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)), gitDirs: map[string]bool{}}
}

// run walks from the top.
func (p *pass) run(t *todo) {
	top := &place{}
	top.user.dir, top.user.tried = p.userTop, true
	top.copy.dir, top.copy.tried = p.copyTop, true
	defer p.copyTop.Unlock(0o700)()
	defer top.user.relock()
	info, err := p.userTop.Stat(".")
	e := &entry{node: p.base, in: top, userNow: info, scope: t.scope, todo: t, recorded: p.base.state}
	if err == nil {
		err = p.visit(top, e)
	}
	p.finish(e, err)
}

// visit deals with the names in the place d, whose own entry is dir.
func (p *pass) visit(d *place, dir *entry) error {
	p.watchBefore(d, dir)
	defer p.watchAfter(d, dir)
	names, err := p.read(d, dir)
	if err != nil {
		return err
	}
	known, fresh := p.entries(d, dir, names)
	// The names that were there come first, so that a rename that changes only the case frees the old name in time.
	// Before them all comes .git, which says what is tracked.
	for _, group := range [][]*entry{known, fresh} {
		if i := slices.IndexFunc(group, func(e *entry) bool { return e.name == ".git" }); i >= 0 {
			p.finish(group[i], p.examine(group[i]))
		}
	}
	p.examineAll(known, names)
	p.examineAll(fresh, names)
	p.paths.Add(int64(dir.merge(known, fresh)))
	if dir.scope&userTree != 0 && p.list == nil {
		dir.listed = names.stamp
		if d.unfinished.Load() {
			dir.listed = 0
		}
	}
	return p.ctx.Err()
}

// examineAll hands directories to other goroutines while any is free.
func (p *pass) examineAll(entries []*entry, names listing) {
	var others sync.WaitGroup
	defer others.Wait()
	for _, e := range entries {
		if e.name == ".git" {
			continue
		}
		inUser, _ := safefs.Find(names.user, e.name)
		inCopy, _ := safefs.Find(names.copy, e.name)
		if (e.has(isDir) || inUser.IsDir || inCopy.IsDir) && len(entries) > 1 {
			select {
			case p.workers <- struct{}{}:
				others.Go(func() {
					p.finish(e, p.examine(e))
					<-p.workers
				})
				continue
			default:
			}
		}
		p.finish(e, p.examine(e))
	}
}

// merge brings the children in line with what has become of the entries, and returns how many more there are.
func (n *node) merge(known, fresh []*entry) int {
	had := len(n.children)
	isGone := func(child *node) bool { return child.state == state{} }
	if slices.ContainsFunc(known, func(e *entry) bool { return isGone(e.node) }) {
		n.children = slices.DeleteFunc(n.children, isGone)
	}
	before := len(n.children)
	for _, e := range fresh {
		if !isGone(e.node) {
			n.children = append(n.children, e.node)
		}
	}
	if before > 0 && len(n.children) > before {
		slices.SortFunc(n.children, func(a, b *node) int { return strings.Compare(a.name, b.name) })
	}
	return len(n.children) - had
}

// examine brings both sides of one name in step.
func (p *pass) examine(e *entry) error {
	switch {
	case p.ctx.Err() != nil:
		return p.ctx.Err()
	case p.seeding && p.diskFull.Load():
		return nil // the start fails, and the copy is removed
	case p.isDirect(e.path):
		return nil
	case safefs.IsTempName(e.name):
		p.removeLitter(e)
		return nil
	case e.in.depth >= maxDepth || len(e.path) > maxPath:
		return fmt.Errorf("it lies deeper than %d directories or %d bytes", maxDepth, maxPath)
	case e.state == state{} && p.paths.Load() >= maxPaths:
		return fmt.Errorf("the workspace has over %d paths", maxPaths)
	}
	if done, err := p.passThrough(e); done {
		return err
	}
	if err := p.look(e); err != nil {
		return err
	}
	switch {
	case e.name == ".git" || p.repos != nil && p.repos.Owns(e.path):
		return p.noteRepository(e)
	case e.has(isDir) || e.userNow.IsDir() || e.copyNow.IsDir():
		return p.directory(e)
	}
	return p.file(e)
}

// look finds out what both sides have at an entry.
func (p *pass) look(e *entry) (err error) {
	e.userNow = safefs.Info{}
	if e.userLists {
		if e.userNow, err = e.in.user.stat(e.name); err != nil {
			return err
		}
	}
	if p.seeding && e.state == (state{}) && e.in.copy.made {
		return nil
	}
	e.copyNow, err = e.statCopy()
	if p.isMovedLoan(e) {
		e.copyNow = safefs.Info{} // it arrives by a rename of the user's directory, once the name is free
	}
	return err
}

// removeLitter removes a file that a kill has left on its way into the user's tree.
func (p *pass) removeLitter(e *entry) {
	dir, _ := e.in.user.open()
	if dir == nil || !p.starting {
		return
	}
	// A young one may belong to another sandbox of the workspace.
	if info, _ := dir.Stat(e.name); info.IsFile() && info.Age().Minutes() > 10 {
		_ = dir.Remove(e.name) // the next start tries again
	}
}

// finish records what has become of an entry, and sees to it that what went wrong is tried again.
func (p *pass) finish(e *entry, err error) {
	if e.user == 0 && e.copy == 0 && len(e.children) == 0 && e.path != "" {
		e.state = state{}
	}
	p.record(e)
	if err == nil {
		if !e.has(isDir) {
			p.schedule.done(e.path)
		}
		return
	}
	for d := e.in; d != nil && !errors.Is(err, errBlocked); d = d.parent {
		d.unfinished.Store(true)
	}
	switch later, isLater := errors.AsType[notYet](err); {
	case errors.Is(err, errBlocked):
	case isLater:
		p.schedule.retry(e, later.wait)
	case errors.Is(err, safefs.ErrChanged) || safefs.IsGone(err) || p.ctx.Err() != nil:
		p.schedule.retry(e, retryAfter)
	default:
		p.diskFull.CompareAndSwap(false, isDiskFull(err))
		p.schedule.fail(e, err)
		p.notes.add("%s is not in step yet: %s", msg.Quote(e.path), describe(err))
	}
}

// record writes an entry's state to the base's file, if it has changed.
func (p *pass) record(e *entry) {
	if e.state == e.recorded || p.list != nil {
		return
	}
	p.baseFile.record(e.path, e.state)
	p.special.update(e.path, e.state)
	e.recorded = e.state
}

// lands reports whether the sandbox's change to a path may go on to be judged. If not, it stays in the copy for review.
func (p *pass) lands(path string) bool {
	if !p.settings.Review || p.release != nil && p.release(path) {
		return true
	}
	p.holdsChanges.Store(true)
	return false
}
