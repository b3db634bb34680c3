package gate

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// These keep a change within 100 ms of its landing, and let a burst of them share one pass.
const (
	gatherStep = 8 * time.Millisecond
	gatherMost = 40 * time.Millisecond
	// pollLeast is the shortest time between two walks where there is no watcher.
	pollLeast = 200 * time.Millisecond
)

// A watched says what a watch is on.
type watched struct {
	// path is from the workspace's top, or the key of a git directory.
	path string
	// tree is userTree or copyTree, and 0 in a git directory.
	tree scope
}

// An event says that something has happened to a name.
type event struct {
	in   watched
	name string
	// newTree says that a directory has come or gone.
	newTree bool
}

// watchBefore watches a place before it is listed, so that no change falls between the two.
func (p *pass) watchBefore(d *place, dir *entry) {
	if p.watcher == nil {
		return
	}
	if dir.scope&userTree != 0 && dir.userNow.IsDir() {
		p.addWatch(p.Root+"/"+d.path, watched{d.path, userTree})
	}
	if dir.scope&copyTree != 0 && !p.idle {
		if inCopy, _ := d.copy.open(); inCopy != nil {
			p.addWatch(p.files+"/"+d.path, watched{d.path, copyTree})
		}
	}
}

// watchAfter watches the copy's side at a start. Nothing else writes there yet, and so the gate does not hear its own work.
func (p *pass) watchAfter(d *place, dir *entry) {
	if p.watcher != nil && p.starting && (dir.copy != 0 || d.copy.dir != nil) {
		p.addWatch(p.files+"/"+d.path, watched{d.path, copyTree})
	}
}

func (g *Gate) addWatch(path string, what watched) {
	if g.watcher == nil || g.polls.Load() {
		return
	}
	if err := g.watcher.add(path, what); err != nil && !g.polls.Swap(true) {
		g.notes.add("this user has no inotify watches left, so changes cross more slowly\n  raise fs.inotify.max_user_watches with sysctl")
	}
}

// listen turns what the watcher has heard into work, and reports whether there was any.
func (g *Gate) listen() (heard bool) {
	if g.watcher == nil {
		return false
	}
	overflowed := g.watcher.drain(func(ev event) {
		heard = true
		if ev.in.tree == 0 {
			g.repos.Touch(ev.in.path)
			return
		}
		path, what := safefs.Join(ev.in.path, ev.name), itself
		if ev.newTree {
			what |= ev.in.tree
		}
		g.schedule.now(path, what)
		if ev.in.tree == copyTree {
			g.noteWrite(path)
		}
	})
	if overflowed {
		g.lookAtEverything()
	}
	return heard || overflowed
}

func (g *Gate) noteWrite(path string) {
	end := 0
	for name := range strings.SplitSeq(path, "/") {
		if end += len(name); hasBulkName(name) {
			g.schedule.noteWrite(path[:end])
		}
		end++
	}
}

func (g *Gate) lookAtEverything() {
	g.schedule.now("", bothTrees)
	g.allRepos = true
}

// Start has the gate carry changes as they happen, until Close. overlays may be nil if nothing is lent.
// fail is called, once, if the gate can no longer keep a secret from the sandbox, which must then be ended.
func (g *Gate) Start(overlays Overlays, fail func(error)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	ctx, stop := context.WithCancel(context.Background())
	g.overlays, g.fail, g.stop = overlays, fail, stop
	g.running.Go(func() {
		for g.awaitWork(ctx) {
			g.mu.Lock()
			began := time.Now()
			g.round(ctx, purpose{}, g.schedule.take(false, false))
			g.lastRound = time.Since(began)
			g.mu.Unlock()
		}
	})
}

// awaitWork reports false once the gate is closing.
func (g *Gate) awaitWork(ctx context.Context) bool {
	if g.watcher == nil || g.polls.Load() {
		// Polling takes a tenth of a core at most.
		select {
		case <-ctx.Done():
		case <-time.After(max(pollLeast, 10*g.lastRound)):
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lookAtEverything()
		return ctx.Err() == nil
	}
	g.mu.Lock()
	g.setAlarm()
	g.mu.Unlock()
	_ = g.watcher.Wait() // the only error is the deadline
	for waited := time.Duration(0); waited < gatherMost && ctx.Err() == nil && g.listenLocked(); waited += gatherStep {
		time.Sleep(gatherStep)
	}
	return ctx.Err() == nil
}

func (g *Gate) listenLocked() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.listen()
}

// setAlarm has the watcher's wait end when work is due. With none, an idle sandbox costs no CPU at all.
func (g *Gate) setAlarm() {
	due := g.schedule.next()
	for _, other := range []time.Time{g.reposDue, g.refreshDue} {
		if !other.IsZero() && (due.IsZero() || other.Before(due)) {
			due = other
		}
	}
	if g.stopping {
		due = time.Now()
	}
	if g.watcher != nil {
		g.watcher.SetDeadline(due)
	}
}

// stopCarrying ends what Start began.
func (g *Gate) stopCarrying() {
	if g.stop == nil {
		return
	}
	g.stop()
	g.mu.Lock()
	g.stopping = true
	g.setAlarm()
	g.mu.Unlock()
	g.running.Wait()
}

// WatchFile returns the watcher's descriptor, or nil. Its last close takes the kernel many milliseconds,
// which the user need not wait for if another process holds a copy for longer.
func (g *Gate) WatchFile() *os.File {
	if g.watcher == nil {
		return nil
	}
	return g.watcher.File()
}

func (g *Gate) startWatcher() {
	var err error
	g.watcher, err = newWatcher()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		g.notes.add("this user has no inotify instance left, so changes cross more slowly\n  raise fs.inotify.max_user_instances with sysctl")
	}
}
