package replica

import (
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/inotify"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// debounceTime lets a burst of changes share one sync.
	debounceTime = 8 * time.Millisecond
	// Without inotify, the trees are scanned every minPollInterval, or less often so that scans take a tenth of the time.
	minPollInterval, pollFactor = 250 * time.Millisecond, 10
	// maxQueuedEvents bounds the events that wait for a scan of one side. Past it, all of that side is scanned.
	maxQueuedEvents = 100_000
)

// A dirtyTree holds the paths that the next scan must look at.
type dirtyTree struct {
	// all is set if that is everything from here down.
	all      bool
	children map[string]*dirtyTree
}

// add marks a path. With all, it also marks everything below the path.
func (t *dirtyTree) add(path string, all bool) {
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if t.all {
			return
		}
		if t.children == nil {
			t.children = map[string]*dirtyTree{}
		}
		if t.children[name] == nil {
			t.children[name] = &dirtyTree{}
		}
		t = t.children[name]
	}
	if all {
		t.all, t.children = true, nil
	}
}

// A changeWatcher collects the changes in all sides of one end, and keeps them until each side is scanned.
type changeWatcher struct {
	// changed gets a value when a side may have changed.
	changed chan struct{}
	done    chan struct{}

	mu sync.Mutex
	// inotify is nil if there are no events, as on macOS or past the user's limit of watches.
	inotify *inotify.Watcher
	// dirs holds, for each watch, the directory's path in every side that contains it.
	dirs  map[inotify.ID][]watchedDir
	sides map[*side]*watchedSide
}

type watchedDir struct {
	side *watchedSide
	path string
}

type watchedSide struct {
	// scope is a copy of the side's scope at its first scan. Only the fields that never change are used.
	scope  scope
	dirty  dirtyTree
	events int
	// scanTime is how long the last scan took.
	scanTime time.Duration
}

func newChangeWatcher() *changeWatcher {
	l := &changeWatcher{
		changed: make(chan struct{}, 1), done: make(chan struct{}),
		dirs: map[inotify.ID][]watchedDir{}, sides: map[*side]*watchedSide{},
	}
	l.inotify, _ = inotify.New() // Without inotify, run polls.
	go l.run(l.inotify)
	return l
}

// run handles inotify events while there are any to be had, and polls from then on.
func (l *changeWatcher) run(watcher *inotify.Watcher) {
	for watcher != nil && watcher.Wait() == nil {
		time.Sleep(debounceTime)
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

func (l *changeWatcher) pollInterval() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	var total time.Duration
	for _, s := range l.sides {
		total += s.scanTime
	}
	return max(minPollInterval, pollFactor*total)
}

// signal announces that a side may have changed. It does not block.
func (l *changeWatcher) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *changeWatcher) close() {
	close(l.done)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopWatching()
}

func (l *changeWatcher) stopWatching() {
	if l.inotify != nil {
		go l.inotify.File().Close() // Closing takes the kernel about 10 ms.
		l.inotify = nil
	}
}

// watch must be called before a directory is listed, so that no change is missed between the listing and the watch.
func (l *changeWatcher) watch(s *side, dir *safefs.Dir, path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inotify == nil {
		return
	}
	id, err := l.inotify.Add(dir.ProcPath())
	if err != nil {
		l.stopWatching()
		return
	}
	added := watchedDir{l.sides[s], path}
	for i, known := range l.dirs[id] {
		if known.side == added.side {
			l.dirs[id][i] = added // The directory has been renamed.
			return
		}
	}
	l.dirs[id] = append(l.dirs[id], added)
}

// takeDirty returns the paths that a scan of the side must look at now, and forgets them.
func (l *changeWatcher) takeDirty(s *side) *dirtyTree {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drain()
	w := l.sides[s]
	if w == nil {
		w = &watchedSide{scope: s.scope}
		l.sides[s] = w
	}
	work := w.dirty
	w.dirty, w.events = dirtyTree{}, 0
	if l.inotify == nil {
		work.add("", true)
	}
	return &work
}

// markDirty makes the next scan look at a path and everything below it.
func (l *changeWatcher) markDirty(s *side, path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.sides[s]; w != nil {
		w.dirty.add(path, true)
	}
}

func (l *changeWatcher) noteScanTime(s *side, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sides[s].scanTime = took
}

// drain handles the pending inotify events. The caller must hold l.mu.
func (l *changeWatcher) drain() {
	if l.inotify == nil {
		return
	}
	heard := false
	overflowed := l.inotify.Drain(func(ev inotify.Event) {
		if ev.Name == "" {
			delete(l.dirs, ev.Dir)
		}
		for _, dir := range l.dirs[ev.Dir] {
			heard = dir.side.handleEvent(dir.path, ev) || heard
		}
	})
	if overflowed {
		for _, s := range l.sides {
			s.dirty.add("", true)
		}
	}
	if heard || overflowed {
		l.signal()
	}
}

// handleEvent marks the paths that an event in dir affects, and reports whether there are any.
func (w *watchedSide) handleEvent(dir string, ev inotify.Event) bool {
	path := safefs.Join(dir, ev.Name)
	_, inGit := w.scope.splitGitDir(path)
	w.events++
	switch {
	case w.scope.onlyName != "" && path != w.scope.onlyName, safefs.IsTempName(ev.Name), w.scope.role(path) == roleTransient:
		return false
	case w.events > maxQueuedEvents:
		w.dirty.add("", true)
	case inGit != "":
		// Only a scan of the whole git directory finds a ref together with its objects and the packed refs.
		w.dirty.add(w.scope.outerGitDir(path), true)
	case ev.Name == ".gitignore", ev.Name == ".git":
		w.dirty.add(dir, true)
	default:
		w.dirty.add(path, ev.NewTree)
	}
	return true
}
