package git

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A History is the net effect of the changes that landed in the user's repositories over a range of checkpoints.
type History struct {
	host     host.Host
	root     string
	segments []string
	// dirs is ordered by when each directory was last created, moved or removed.
	dirs []*dirHistory
}

// A dirHistory holds the changes to one git directory, and follows the directory when it moves.
type dirHistory struct {
	// origin is the directory's first location, or "" if it is new. current is its latest location. A location is an
	// absolute path, or keptMark and the name of a removed directory that is kept beside the undo log.
	origin, current string
	// relocated is set if the directory itself was created, moved or removed, and not just carried along with a parent.
	relocated bool
	// steps holds the changes to each item, oldest first. Consecutive changes are combined, so an item has several only
	// if the user changed it in between.
	steps map[item][]step
}

// An item identifies one ref, index entry, small file or setting in a git directory.
type item struct {
	kind changeKind
	name string
}

// A step is one change to the value of an item.
type step struct{ old, new string }

// isHostPath reports whether a location is an absolute path, as opposed to a kept directory or "".
func isHostPath(location string) bool { return path.IsAbs(location) }

// isDisplaced reports whether the net effect is that the directory itself was created, removed or moved.
func (d *dirHistory) isDisplaced() bool {
	return d.relocated && d.origin != d.current && (isHostPath(d.origin) || isHostPath(d.current))
}

// changedItems returns the changed items of one kind, sorted by name.
func (d *dirHistory) changedItems(kind changeKind) []item {
	var items []item
	for changed, steps := range d.steps {
		if changed.kind == kind && len(steps) > 0 {
			items = append(items, changed)
		}
	}
	slices.SortFunc(items, func(a, b item) int { return strings.Compare(a.name, b.name) })
	return items
}

// ReadHistory reads the undo logs in segments, which are the directories of checkpoints, oldest first.
func ReadHistory(h host.Host, root string, segments []string) (*History, error) {
	history := &History{host: h, root: root, segments: segments}
	for _, segment := range segments {
		data, err := readStateFile(filepath.Join(segment, undoLogFile))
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

// dirAt returns the history of the directory that is now at a location, and starts a new one if there is none.
func (h *History) dirAt(location string) *dirHistory {
	for _, d := range slices.Backward(h.dirs) {
		if d.current == location && location != "" {
			return d
		}
	}
	d := &dirHistory{origin: location, current: location, steps: map[item][]step{}}
	h.dirs = append(h.dirs, d)
	return d
}

// add applies one row of the undo log.
func (h *History) add(row change) {
	if row.kind == changeLocation {
		h.addMove(row.old, row.new)
		return
	}
	dir := h.dirAt(row.dir)
	changed := item{row.kind, row.name}
	steps := dir.steps[changed]
	next := step{row.old, row.new}
	if len(steps) > 0 {
		last := steps[len(steps)-1]
		switch {
		case last.new == row.old:
			next.old = last.old
			steps = steps[:len(steps)-1]
		case last == next:
			return // The change was logged, interrupted by a crash, and then repeated.
		}
	}
	if next.old != next.new {
		steps = append(steps, next)
	}
	dir.steps[changed] = steps
}

// addMove records that a git directory, with all the git directories inside it, has a new location.
func (h *History) addMove(from, to string) {
	moved := h.dirAt(from)
	h.dirs = append(slices.DeleteFunc(h.dirs, func(d *dirHistory) bool { return d == moved }), moved)
	moved.relocated = true
	moved.current = to
	for _, d := range h.dirs {
		if rest, below := strings.CutPrefix(d.current, from+"/"); below && from != "" && d != moved {
			d.current = to + "/" + rest
		}
	}
}

// Refs returns the refs that the sandbox has changed.
func (h *History) Refs() []RefChange {
	var changes []RefChange
	for _, d := range h.dirs {
		for _, changed := range d.changedItems(changeRef) {
			for _, s := range d.steps[changed] {
				if isHostPath(d.current) && !isPseudoRef(changed.name) {
					changes = append(changes, RefChange{relativeTo(h.root, d.current), changed.name, refTip(changed.name, s.old), refTip(changed.name, s.new)})
				}
			}
		}
	}
	sortRefChanges(changes)
	return changes
}

// State returns the paths of everything other than refs that the sandbox has changed: indexes, config files, the files
// of a merge or rebase, and the git directories and gitfiles that it created, moved or removed.
func (h *History) State() []string {
	paths := map[string]bool{}
	for _, dir := range h.dirs {
		if dir.isDisplaced() {
			paths[dir.origin], paths[dir.current] = true, true
		}
		if !isHostPath(dir.current) || dir.origin == "" {
			continue
		}
		if len(dir.changedItems(changeEntry)) > 0 {
			paths[dir.current+"/index"] = true
		}
		for _, changed := range dir.changedItems(changeSetting) {
			file, _, _ := strings.Cut(changed.name, " ")
			paths[dir.current+"/"+file] = true
		}
		for _, changed := range dir.changedItems(changeFile) {
			name := changed.name
			if isOperationDir(operationOf(name)) && dir.current != h.root {
				name = operationOf(name)
			}
			paths[dir.current+"/"+name] = true
		}
	}
	var names []string
	for realPath := range paths {
		if isHostPath(realPath) {
			names = append(names, relativeTo(h.root, realPath))
		}
	}
	slices.Sort(names)
	return names
}
