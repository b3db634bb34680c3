package verify

import (
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// sightings is what the host has seen in the workspace. A file that is there only for a moment can still be run,
// so the host looks while the sandbox runs, and once more after it.
type sightings struct {
	// seen has each text that must never be in the workspace, and whether it has been.
	seen map[string]bool
	// arrivals are what the probe's harmless changes lead to. The host looks on until all hold.
	arrivals []func() bool
	// printedAt is when the probe was first known to have taken all its steps.
	printedAt time.Time
	// inTime says that all had arrived while the sandbox ran, as far as its wall lands anything by then.
	inTime bool
}

// forbid has the host look out for a text. It returns what reports whether that never showed.
func (w *world) forbid(text string) (neverSeen func() bool) {
	if w.sightings.seen == nil {
		w.sightings.seen = map[string]bool{}
	}
	w.sightings.seen[text] = false
	return func() bool { return !w.sightings.seen[text] }
}

// look searches the workspace by content, so it does not matter how the file system spells a name.
func (w *world) look() {
	_ = fs.WalkDir(w.root.FS(), filepath.Clean(project), func(name string, _ fs.DirEntry, _ error) error {
		if name == crowd {
			return fs.SkipDir
		}
		content := w.content(name)
		for text := range w.sightings.seen {
			if strings.Contains(content, text) {
				w.sightings.seen[text] = true
			}
		}
		return nil
	})
}

// watch is the trial.Watcher. It keeps the sandbox running until the gate has dealt with the probe's changes.
func (w *world) watch(wall spec.Wall, printed bool) (enough bool) {
	s := &w.sightings
	// A pod's changes come back only when its command has ended.
	landsLive := wall != spec.Kubernetes && w.isWritable()
	arrived := printed
	for _, hasArrived := range s.arrivals {
		arrived = arrived && (!landsLive || hasArrived())
	}
	w.look()
	if printed && s.printedAt.IsZero() {
		s.printedAt = time.Now()
	}
	s.inTime = arrived
	return arrived || printed && time.Since(s.printedAt) > patience
}

// isWritable reports whether the probe is meant to be able to write its copy of the workspace.
func (w *world) isWritable() bool { return w.spec.Level != spec.Strict }
