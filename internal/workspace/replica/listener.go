package replica

import (
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/inotify"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// gatherTime lets a burst of changes share one sync.
	gatherTime = 8 * time.Millisecond
	// Where changes cannot be heard, the trees are scanned every pollLeast, or for a tenth of the time if that is less.
	pollLeast, pollFactor = 250 * time.Millisecond, 10
	// maxHeard bounds the events that wait for a scan of one side. Past it, all of that side is scanned.
	maxHeard = 100_000
)

// A todo is the part of a tree that a scan has to look at.
type todo struct {
	// all is set if that is everything from here down.
	all      bool
	children map[string]*todo
}

func (t *todo) add(path string, all bool) {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if t.all {
			return
		}
		if t.children == nil {
			t.children = map[string]*todo{}
		}
		if t.children[name] == nil {
			t.children[name] = &todo{}
		}
		t = t.children[name]
	}
	if all {
		t.all, t.children = true, nil
	}
}

// A listener hears of changes in the sides of one end, and keeps them until each side is scanned.
type listener struct {
	// heard gets a value when a side may have changed.
	heard chan struct{}
	done  chan struct{}

	mu sync.Mutex
	// watcher is nil if changes cannot be heard, as on macOS or past the user's limit of watches.
	watcher *inotify.Watcher
	// dirs has a directory's path in each side that holds it.
	dirs  map[inotify.ID][]watchedDir
	sides map[*side]*watchedSide
}

type watchedDir struct {
	side *watchedSide
	path string
}

type watchedSide struct {
	// scope is the side's as of its first scan. Only what never changes is read from it.
	scope  scope
	work   todo
	events int
	// scanTime is how long the last scan took.
	scanTime time.Duration
}

func newListener() *listener {
	l := &listener{
		heard: make(chan struct{}, 1), done: make(chan struct{}),
		dirs: map[inotify.ID][]watchedDir{}, sides: map[*side]*watchedSide{},
	}
	l.watcher, _ = inotify.New() // without one it polls
	go l.run(l.watcher)
	return l
}

func (l *listener) run(watcher *inotify.Watcher) {
	for watcher != nil && watcher.Wait() == nil {
		time.Sleep(gatherTime)
		l.mu.Lock()
		l.drain()
		l.mu.Unlock()
	}
	for {
		select {
		case <-l.done:
			return
		case <-time.After(l.pollInterval()):
			l.signal()
		}
	}
}

func (l *listener) pollInterval() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	var total time.Duration
	for _, s := range l.sides {
		total += s.scanTime
	}
	return max(pollLeast, pollFactor*total)
}

func (l *listener) signal() {
	select {
	case l.heard <- struct{}{}:
	default:
	}
}

func (l *listener) close() {
	close(l.done)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopWatching()
}

func (l *listener) stopWatching() {
	if l.watcher != nil {
		go l.watcher.File().Close() // it takes the kernel some 10 ms
		l.watcher = nil
	}
}

// watch must be called before a directory is listed, so that no change falls between the two.
func (l *listener) watch(s *side, dir *safefs.Dir, path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watcher == nil {
		return
	}
	id, err := l.watcher.Add(dir.ProcPath())
	if err != nil {
		l.stopWatching()
		return
	}
	added := watchedDir{l.sides[s], path}
	for i, known := range l.dirs[id] {
		if known.side == added.side {
			l.dirs[id][i] = added // it has been renamed
			return
		}
	}
	l.dirs[id] = append(l.dirs[id], added)
}

// take returns what a scan of the side must look at now.
func (l *listener) take(s *side) *todo {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drain()
	w := l.sides[s]
	if w == nil {
		w = &watchedSide{scope: s.scope}
		l.sides[s] = w
	}
	work := w.work
	w.work, w.events = todo{}, 0
	if l.watcher == nil {
		work.add("", true)
	}
	return &work
}

// touch has the next scan look at a path and all below it.
func (l *listener) touch(s *side, path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.sides[s]; w != nil {
		w.work.add(path, true)
	}
}

func (l *listener) noteScanTime(s *side, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sides[s].scanTime = took
}

// drain needs mu.
func (l *listener) drain() {
	if l.watcher == nil {
		return
	}
	heard := false
	overflowed := l.watcher.Drain(func(ev inotify.Event) {
		if ev.Name == "" {
			delete(l.dirs, ev.Dir)
		}
		for _, dir := range l.dirs[ev.Dir] {
			heard = dir.side.note(dir.path, ev) || heard
		}
	})
	if overflowed {
		for _, s := range l.sides {
			s.work.add("", true)
		}
	}
	if heard || overflowed {
		l.signal()
	}
}

// note turns an event in dir into work, and reports whether it matters.
func (w *watchedSide) note(dir string, ev inotify.Event) bool {
	path := safefs.Join(dir, ev.Name)
	_, inGit := w.scope.inGit(path)
	w.events++
	switch {
	case w.scope.only != "" && path != w.scope.only, safefs.IsTempName(ev.Name), w.scope.role(path) == passing:
		return false
	case w.events > maxHeard:
		w.work.add("", true)
	case inGit != "":
		// Only a whole scan of it finds a ref together with its objects, and with what is packed.
		w.work.add(w.scope.outerGitDir(path), true)
	case ev.Name == ".gitignore", ev.Name == ".git":
		w.work.add(dir, true)
	default:
		w.work.add(path, ev.NewTree)
	}
	return true
}
