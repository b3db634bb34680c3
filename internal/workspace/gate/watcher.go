package gate

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/inotify"
)

// A watcher knows which of the gate's directories each inotify watch is on.
type watcher struct {
	*inotify.Watcher
	mu   sync.Mutex
	dirs map[inotify.ID]watched
}

func newWatcher() (*watcher, error) {
	w, err := inotify.New()
	if err != nil {
		return nil, err
	}
	return &watcher{Watcher: w, dirs: map[inotify.ID]watched{}}, nil
}

// add watches the directory at a real path. It fails only if the kernel has no more watches to give.
func (w *watcher) add(path string, what watched) error {
	id, err := w.Add(path)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		return err
	} else if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.dirs[id] = what
	}
	return nil
}

// drain reports the events that are waiting, and whether any were dropped.
func (w *watcher) drain(report func(event)) (overflowed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.Drain(func(ev inotify.Event) {
		dir, known := w.dirs[ev.Dir]
		if ev.Name == "" {
			delete(w.dirs, ev.Dir)
		} else if known {
			report(event{in: dir, name: ev.Name, newTree: ev.NewTree})
		}
	})
}
