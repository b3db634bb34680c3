package workspace

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/text"
)

const (
	// maxWatches bounds the directories that are watched.
	maxWatches = 20_000
	// maxLateCovers bounds the mounts that are added during a run.
	maxLateCovers = 256
	// pollInterval is the time between two scans where the kernel cannot watch every directory.
	pollInterval = 200 * time.Millisecond
	// batchPause lets events pile up in a build, which would otherwise wake the watcher for every file.
	batchPause = time.Millisecond
	// maxTries is how often a look may fail in a row, as it can when a path changes under it.
	maxTries = 5
	// checkoutPatience is how long a new cover waits for git to finish a checkout, and say whether it tracks the file.
	checkoutPatience = 100 * time.Millisecond
)

// A Sandbox is what a Guard needs of the running sandbox.
type Sandbox interface {
	Cover(ctx context.Context, target string, covers []layout.Cover) error
	Hold(ctx context.Context, file *os.File) error
	Shutdown(ctx context.Context) error
}

// An event says that a path has appeared. One with no path says that events were lost.
type event struct {
	path         string
	isDir, moved bool
}

type watcher struct {
	*Guard
	box    Sandbox
	events *notifier // nil if the kernel has none to give
	// blind is set once some directory could not be watched.
	blind      bool
	stop, done chan struct{}
	err        error

	// sought, globbed and scanned are what the last look depended on.
	sought, globbed, scanned set
	covers                   map[string]layout.Guard
	late                     int
}

// Watch keeps the guards in force until Stop. While it cannot, it ends every process in the sandbox, and Report or Close says why.
func (g *Guard) Watch(ctx context.Context, box Sandbox) {
	w := &watcher{Guard: g, box: box, stop: make(chan struct{}), done: make(chan struct{}), covers: map[string]layout.Guard{}}
	g.watcher = w
	var err error
	if w.events, err = newNotifier(); err != nil {
		w.goBlind(err)
	}
	for dir := range g.first.watched {
		w.watch(dir)
	}
	for _, t := range g.first.trees {
		for name, guard := range t.covers {
			w.covers[t.path+"/"+name] = guard
		}
	}
	w.sought, w.globbed, w.scanned = g.first.sought, g.first.globbed, maps.Clone(g.first.dirs)
	go func() {
		defer close(w.done)
		if w.events != nil {
			// The last close takes the kernel some 10 ms. If this fails, the exit is only that much slower.
			_ = box.Hold(ctx, w.events.file)
		}
		w.loop(ctx)
	}()
}

// Stop ends the watch. It is quick only while the guest is still there.
// ended says that no process is left inside, so that the sweep can rely on what the watch has seen.
func (g *Guard) Stop(ended bool) {
	w := g.watcher
	if w == nil || w.stopped() {
		return
	}
	close(w.stop)
	if w.events != nil {
		w.events.interrupt()
		defer w.events.file.Close()
	}
	<-w.done
	g.mu.Lock()
	defer g.mu.Unlock()
	g.quiet = ended && w.heardNothing()
}

func (w *watcher) heardNothing() bool { return !w.joined && !w.blind && w.events.silent() }

// silent reports whether there is a watch, and no name has appeared under it.
func (w *watcher) silent() bool { return w != nil && !w.stopped() && w.heardNothing() }

func (w *watcher) stopped() bool {
	select {
	case <-w.stop:
		return true
	default:
		return false
	}
}

func (w *watcher) watch(dir string) {
	if w.events != nil && !w.stopped() {
		if err := w.events.watch(dir); err != nil {
			w.goBlind(err)
		}
	}
}

func (w *watcher) goBlind(err error) {
	// macOS always polls, and the user can do nothing about that.
	if !w.blind && !errors.Is(err, errors.ErrUnsupported) {
		w.report("the workspace could not be watched (%s), so it was scanned every %v: raise the limits in `sysctl fs.inotify`",
			text.Escape(err.Error()), pollInterval)
	}
	w.blind = true
}

func (w *watcher) loop(ctx context.Context) {
	failing := false
	for !w.stopped() {
		events := []event{{}}
		var err error
		if w.blind || failing {
			select {
			case <-w.stop:
			case <-time.After(pollInterval):
			}
		} else {
			events, err = w.events.read()
		}
		w.mu.Lock()
		if err != nil && !w.stopped() {
			w.goBlind(err)
		}
		idle, err := w.handle(ctx, events)
		for try := 1; err != nil && try < maxTries; try++ {
			_, err = w.handle(ctx, []event{{}})
		}
		if failing = err != nil && !w.stopped(); failing {
			w.err = cmp.Or(w.err, err)
		}
		w.mu.Unlock()
		if idle && !w.stopped() {
			time.Sleep(batchPause)
		}
		// A lasting sandbox can be given new commands, so this repeats until a look succeeds.
		if failing {
			_ = w.box.Shutdown(ctx)
		}
	}
}

// handle reports whether none of the events mattered.
func (w *watcher) handle(ctx context.Context, events []event) (idle bool, err error) {
	var named []event
	var dirs []string
	for _, e := range events {
		dir, name := filepath.Dir(e.path), filepath.Base(e.path)
		switch {
		case e.path == "" || w.sought[e.path] || w.globbed[dir] || w.scanned[dir] && (notable(name) || w.asked(e.path) != ""):
			named = append(named, e)
		case e.isDir && w.scanned[dir] && w.depth(e.path) <= scanDepth && !slices.Contains(dependencyDirs[:], name):
			dirs = append(dirs, e.path)
		}
	}
	if len(named) == 0 && len(dirs) == 0 {
		return true, nil
	}
	var p *planner
	err = inTurn(w.stateDir, func() (err error) {
		if err := w.refresh(); err != nil {
			return err
		}
		p, err = w.survey(false, func(p *planner) { w.look(ctx, p, named, dirs) })
		return err
	})
	if err != nil {
		return false, err
	}
	if len(named) > 0 {
		w.sought, w.globbed, w.scanned = p.sought, p.globbed, p.dirs
		if len(w.base.absent) < maxScanNames {
			maps.Copy(w.base.absent, p.absent)
		}
	} else if len(w.scanned) < maxWatches {
		maps.Copy(w.sought, p.sought)
		maps.Copy(w.scanned, p.dirs)
	}
	return false, w.place(ctx, p, named)
}

// look scans the new directories, or everything if a path that matters has appeared.
func (w *watcher) look(ctx context.Context, p *planner, named []event, dirs []string) {
	for _, e := range named {
		// The next git command on the host would follow this, and an editor runs one every few seconds.
		if filepath.Base(e.path) == "commondir" && w.base.repos[filepath.Dir(e.path)] {
			p.inGit = true
			p.protect(e.path)
			p.inGit = false
		}
		if e.path != "" && !e.moved && w.covers[e.path] == layout.Protect && w.running != nil {
			w.report("%s was removed and made anew during the run: if that was not you, check it", p.show(e.path))
		}
	}
	if len(named) > 0 {
		p.guardAll()
	} else {
		p.walk(dirs)
	}
	p.secrets = slices.DeleteFunc(p.secrets, func(n node) bool {
		// A directory by this name starts out empty, and is nearly always a Python environment.
		return w.covers[n.path] != "" || n.isDir() && strings.HasPrefix(filepath.Base(n.path), ".env")
	})
	editor := slices.ContainsFunc(named, func(e event) bool { return isEditorDir(e.path) && w.covers[e.path] == "" })
	if gitDir := p.repos[p.Root].gitDir; (len(p.secrets) > 0 || editor) && gitDir != "" {
		for end := time.Now().Add(checkoutPatience); time.Now().Before(end); time.Sleep(batchPause) {
			if _, err := os.Lstat(gitDir + "/index.lock"); err != nil {
				break
			}
		}
	}
	p.guardSecrets(ctx)
}

// place covers what is new, and what the host may have replaced.
func (w *watcher) place(ctx context.Context, p *planner, named []event) error {
	appeared, lost := set{}, false
	for _, e := range named {
		appeared[e.path], lost = true, lost || e.path == ""
	}
	var errs []error
	for _, t := range p.trees {
		due := map[string]layout.Guard{}
		for path, guard := range w.covers {
			// A mask that is placed again would hide the staged content that lies over it.
			if in, name := p.locate(path); in == t && (appeared.holds(path) || lost && !w.first.standIns[path]) {
				due[name] = guard
			}
		}
		for name, guard := range t.covers {
			path := t.path + "/" + name
			if strength(guard) <= strength(w.covers[path]) {
				continue
			}
			if w.late >= maxLateCovers {
				w.reportOnce("over %d paths needed a new guard during the run, and the rest got none", maxLateCovers)
				break
			}
			w.late++
			w.covers[path], due[name] = guard, guard
			if guard == layout.Mask {
				w.report("%s appeared during the run, and was masked: `--expose %s` lifts that", p.show(path), p.typed(path))
			}
		}
		if len(due) > 0 && p.mounts(t) {
			covers := fewest(due)
			err := w.box.Cover(ctx, t.path, covers)
			errs = append(errs, err)
			for _, c := range covers {
				if err == nil && c.Guard == layout.Mask {
					w.observe("masked", t.path+"/"+c.Path, "")
				} else if err == nil && c.Guard == layout.Protect {
					w.observe("covered", t.path+"/"+c.Path, "")
				}
			}
		}
	}
	return errors.Join(errs...)
}
