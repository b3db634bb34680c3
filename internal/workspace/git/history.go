package git

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A History is the net of what has landed in the user's repositories over some checkpoints.
type History struct {
	host     host.Host
	root     string
	segments []string
	// dirs are ordered by when they were last made, moved or removed.
	dirs []*dirHistory
}

// A dirHistory is what has become of one git directory, wherever it has been.
type dirHistory struct {
	// origin is where it was, or "" if it is new. now is where it is. Either can be a kept directory.
	origin, now string
	// placed says that it was itself made, moved or removed, and not only along with one that holds it.
	placed bool
	// steps has the changes to each thing, oldest first. There are several only where the user's came in between.
	steps map[thing][]step
}

type thing struct {
	kind changeKind
	name string
}

type step struct{ old, new string }

// isInTree reports whether a place is a real path, and not a kept directory or none.
func isInTree(place string) bool { return path.IsAbs(place) }

// isDisplaced reports whether the directory itself has come, gone or moved.
func (d *dirHistory) isDisplaced() bool {
	return d.placed && d.origin != d.now && (isInTree(d.origin) || isInTree(d.now))
}

// things returns what has changed of one kind, by name.
func (d *dirHistory) things(kind changeKind) []thing {
	var things []thing
	for t, steps := range d.steps {
		if t.kind == kind && len(steps) > 0 {
			things = append(things, t)
		}
	}
	slices.SortFunc(things, func(a, b thing) int { return strings.Compare(a.name, b.name) })
	return things
}

// ReadHistory reads the undo logs in some directories, which are given oldest first.
func ReadHistory(h host.Host, root string, segments []string) (*History, error) {
	history := &History{host: h, root: root, segments: segments}
	for _, segment := range segments {
		data, err := readOwn(filepath.Join(segment, undoLogFile))
		if err != nil {
			return nil, stateError(err, segment)
		}
		for row := range parseRows(data, 5) {
			c := change{changeKind(row[0]), row[1], row[2], row[3], row[4]}
			history.add(c.withPaths(func(name string) string { return resolveFrom(root, name) }))
		}
	}
	return history, nil
}

func (h *History) dirAt(place string) *dirHistory {
	for _, d := range slices.Backward(h.dirs) {
		if d.now == place && place != "" {
			return d
		}
	}
	d := &dirHistory{origin: place, now: place, steps: map[thing][]step{}}
	h.dirs = append(h.dirs, d)
	return d
}

func (h *History) add(c change) {
	if c.kind == changePlace {
		h.addMove(c.old, c.new)
		return
	}
	d, t := h.dirAt(c.dir), thing{c.kind, c.name}
	steps, next := d.steps[t], step{c.old, c.new}
	if last := len(steps) - 1; last >= 0 && steps[last].new == c.old {
		steps, next.old = steps[:last], steps[last].old
	} else if last >= 0 && steps[last] == next {
		return // It was logged, cut short by a crash, and done again.
	}
	if next.old != next.new {
		steps = append(steps, next)
	}
	d.steps[t] = steps
}

func (h *History) addMove(from, to string) {
	moved := h.dirAt(from)
	h.dirs = append(slices.DeleteFunc(h.dirs, func(d *dirHistory) bool { return d == moved }), moved)
	moved.placed, moved.now = true, to
	for _, d := range h.dirs {
		if rest, below := strings.CutPrefix(d.now, from+"/"); below && from != "" && d != moved {
			d.now = to + "/" + rest
		}
	}
}

// Refs returns the refs that the sandbox has changed.
func (h *History) Refs() []RefChange {
	var changes []RefChange
	for _, d := range h.dirs {
		for _, t := range d.things(changeRef) {
			for _, s := range d.steps[t] {
				if isInTree(d.now) && !isPseudoRef(t.name) {
					changes = append(changes, RefChange{relativeTo(h.root, d.now), t.name, refTip(t.name, s.old), refTip(t.name, s.new)})
				}
			}
		}
	}
	sortRefChanges(changes)
	return changes
}

// State returns the paths of all else that the sandbox has changed: an index, a config, the files of a merge or a
// rebase, and git directories and .git files that it made, moved or removed.
func (h *History) State() []string {
	paths := map[string]bool{}
	for _, d := range h.dirs {
		if d.isDisplaced() {
			paths[d.origin], paths[d.now] = true, true
		}
		if !isInTree(d.now) || d.origin == "" {
			continue
		}
		if len(d.things(changeEntry)) > 0 {
			paths[d.now+"/index"] = true
		}
		for _, t := range d.things(changeSetting) {
			file, _, _ := strings.Cut(t.name, " ")
			paths[d.now+"/"+file] = true
		}
		for _, t := range d.things(changeFile) {
			name := t.name
			if isOperationDir(operationOf(name)) && d.now != h.root {
				name = operationOf(name)
			}
			paths[d.now+"/"+name] = true
		}
	}
	var names []string
	for real := range paths {
		if isInTree(real) {
			names = append(names, relativeTo(h.root, real))
		}
	}
	slices.Sort(names)
	return names
}
