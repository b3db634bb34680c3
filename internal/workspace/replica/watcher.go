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

// These are the values of an argument called all. It says whether everything below a path is meant too.
const (
	wholeTree = true
	pathOnly  = false
)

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
	w := &changeWatcher{
		changed: make(chan struct{}, 1), done: make(chan struct{}),
		dirs: map[inotify.ID][]watchedDir{}, sides: map[*side]*watchedSide{},
	}
	w.inotify, _ = inotify.New() // Without inotify, run polls.
	go w.run(w.inotify)
	return w
}

// run handles inotify events while there are any to be had, and polls from then on.
func (w *changeWatcher) run(watcher *inotify.Watcher) {
	for watcher != nil && watcher.Wait() == nil {
		time.Sleep(debounceTime)
		w.mu.Lock()
		w.drain()
		w.mu.Unlock()
	}
	for {
		select {
		case <-w.done:
			return
		case <-time.After(w.pollInterval()):
			w.signal()
		}
	}
}

func (w *changeWatcher) pollInterval() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	var total time.Duration
	for _, s := range w.sides {
		total += s.scanTime
	}
	return max(minPollInterval, pollFactor*total)
}

// signal announces that a side may have changed. It does not block.
func (w *changeWatcher) signal() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *changeWatcher) close() {
	close(w.done)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopWatching()
}

func (w *changeWatcher) stopWatching() {
	if w.inotify != nil {
		go w.inotify.File().Close() // Closing takes the kernel about 10 ms.
		w.inotify = nil
	}
}

// watch must be called before a directory is listed, so that no change is missed between the listing and the watch.
func (w *changeWatcher) watch(tree *side, dir *safefs.Dir, path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inotify == nil {
		return
	}
	id, err := w.inotify.Add(dir.ProcPath())
	if err != nil {
		w.stopWatching()
		return
	}
	added := watchedDir{w.sides[tree], path}
	for i, known := range w.dirs[id] {
		if known.side == added.side {
			w.dirs[id][i] = added // The directory has been renamed.
			return
		}
	}
	w.dirs[id] = append(w.dirs[id], added)
}

// takeDirty returns the paths that a scan of the side must look at now, and forgets them.
func (w *changeWatcher) takeDirty(tree *side) *dirtyTree {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	watched := w.sides[tree]
	if watched == nil {
		watched = &watchedSide{scope: tree.scope}
		w.sides[tree] = watched
	}
	work := watched.dirty
	watched.dirty, watched.events = dirtyTree{}, 0
	if w.inotify == nil {
		work.add("", wholeTree)
	}
	return &work
}

// markDirty makes the next scan look at a path and everything below it.
func (w *changeWatcher) markDirty(tree *side, path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if watched := w.sides[tree]; watched != nil {
		watched.dirty.add(path, wholeTree)
	}
}

func (w *changeWatcher) noteScanTime(tree *side, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sides[tree].scanTime = took
}

// drain handles the pending inotify events. The caller must hold w.mu.
func (w *changeWatcher) drain() {
	if w.inotify == nil {
		return
	}
	heard := false
	overflowed := w.inotify.Drain(func(ev inotify.Event) {
		if ev.Name == "" {
			delete(w.dirs, ev.Dir)
		}
		for _, dir := range w.dirs[ev.Dir] {
			heard = dir.side.handleEvent(dir.path, ev) || heard
		}
	})
	if overflowed {
		for _, s := range w.sides {
			s.dirty.add("", wholeTree)
		}
	}
	if heard || overflowed {
		w.signal()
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
		w.dirty.add("", wholeTree)
	case inGit != "":
		// Only a scan of the whole git directory finds a ref together with its objects and the packed refs.
		w.dirty.add(w.scope.outerGitDir(path), wholeTree)
	case ev.Name == ".gitignore", ev.Name == ".git":
		w.dirty.add(dir, wholeTree)
	default:
		w.dirty.add(path, ev.NewTree)
	}
	return true
}
