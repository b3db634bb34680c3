package replica

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A finding is something about a path that the user is told.
type finding uint8

const (
	// conflict: both sides changed it, or the host has something there that is not copied.
	conflict finding = iota + 1
	// revived: one side changed it and the other removed it.
	revived
	refused
	// stuck: the sandbox's version could not be had.
	stuck
	unsent
)

// A merge decides what a round does about one tree. It has no I/O.
type merge struct {
	scope
	base      *base
	near, far listing
	// guarded reports whether the sandbox may not change a path.
	guarded func(path string) bool
	// suffix returns what turns a path into that of the sandbox's version of it.
	suffix func(path string) string
	// anew says that the sandbox's side holds no work, and is to become the host's.
	anew bool

	bring, send map[string]change
	findings    map[string]finding
}

// decide looks at the paths on which the sides and the base may differ. It brings the base up to date where the sides agree.
func (m *merge) decide(paths pathSet) {
	m.bring, m.send, m.findings = map[string]change{}, map[string]change{}, map[string]finding{}
	var objects []string
	for path := range paths {
		n, f := m.near.at(path), m.far.at(path)
		onOneSide := cmp.Or(n.kind, f.kind) == file && min(n.kind, f.kind) == absent
		if onOneSide && !m.anew && m.role(path) == object {
			objects = append(objects, path)
		} else {
			m.decidePath(path, n, f)
		}
	}
	m.decideObjects(objects)
	for path, c := range m.bring {
		if m.guarded(path) || m.role(path) == object && m.near[path].kind == file {
			delete(m.bring, path)
			// The guest makes empty files and directories to mount on.
			empty := c.to.kind == directory || c.to.sum == sha256.Sum256(nil)
			m.note(path, refused, !empty || m.near[path].kind != absent)
		}
	}
	m.keepFullDirs()
	m.makeWay(m.bring, m.near, true)
	m.makeWay(m.send, m.far, false)
}

func (m *merge) decidePath(path string, n, f version) {
	was := m.base.pairs[path]
	nearChanged, farChanged := n.content() != was.near.content(), f.content() != was.far.content()
	switch {
	case n.kind.masked():
		if m.near[path].kind.masked() && f.kind == absent {
			m.send[path] = change{path: path, to: n}
		}
		// A mask that came after the start is not in force in the sandbox.
		m.note(path, refused, farChanged && f.kind == file && f.sum != sha256.Sum256(nil))
	case f.kind.opaque():
		if m.far[path].kind == unread {
			m.findings[path] = stuck
		}
	case n.kind.opaque():
		if farChanged && f.kind != absent && f.kind != directory {
			m.setAside(path, f)
		}
	case n == f:
		m.base.set(path, n, f)
	case m.anew:
		m.send[path] = change{path: path, to: n}
	case m.role(path) == object && n.kind == file && f.kind == file:
		m.base.set(path, n, f) // two gits may compress one object differently
	case n.content() == f.content() && n == was.near && f != was.far:
		m.bring[path] = change{path: path, to: f}
	case n.content() == f.content() && (n != was.near || f != was.far):
		m.send[path] = change{path: path, to: n}
	case !nearChanged && !farChanged:
	case !farChanged || m.yields(path) && nearChanged:
		m.send[path] = change{path: path, to: n}
	case !nearChanged && was.near.content() == was.far.content():
		m.bring[path] = change{path: path, to: f}
	case f.kind == absent:
		m.send[path] = change{path: path, to: n}
		m.note(path, revived, n.kind != directory)
	case n.kind == absent:
		m.bring[path] = change{path: path, to: f}
		m.note(path, revived, f.kind != directory && nearChanged)
	default:
		m.setAside(path, f)
	}
}

func (m *merge) note(path string, what finding, worth bool) {
	if worth {
		m.findings[path] = what
	}
}

func (m *merge) setAside(path string, f version) {
	m.bring[path], m.findings[path] = change{path: path, to: f, aside: path + m.suffix(path)}, conflict
}

// decideObjects deals with those that only one side has. A side that has dropped one, as a repack does, gets it again
// only along with a ref or an index that could need it.
func (m *merge) decideObjects(paths []string) {
	if len(paths) == 0 {
		return
	}
	names := func(changes map[string]change) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(changes)), func(path string) bool { return m.role(path).locked() })
	}
	nearNeeds, farNeeds := names(m.bring), names(m.send)
	for _, path := range paths {
		n, f, known := m.near.at(path), m.far.at(path), m.base.pairs[path].near.kind != absent
		switch {
		case n.kind == file && (!known || farNeeds):
			m.send[path] = change{path: path, to: n}
		case n.kind == file:
			m.base.set(path, n, f)
		case !known || nearNeeds:
			m.bring[path] = change{path: path, to: f}
		default:
			m.send[path] = change{path: path}
		}
	}
}

// keepFullDirs takes back the changes that would do away with a directory in which something stays.
func (m *merge) keepFullDirs() {
	for _, path := range full(m.bring, m.near) {
		if c := m.bring[path]; c.to.kind != absent {
			m.setAside(path, c.to)
		} else {
			delete(m.bring, path)
		}
	}
	for _, path := range full(m.send, m.far) {
		delete(m.send, path)
	}
}

func full(changes map[string]change, side listing) (dirs []string) {
	going := map[string]bool{}
	for path, c := range changes {
		if side[path].kind == directory && c.aside == "" && c.to.kind != directory {
			going[path] = true
		}
	}
	if len(going) == 0 {
		return nil
	}
	stays := func(path string) {
		for dir, _ := safefs.Split(path); dir != ""; dir, _ = safefs.Split(dir) {
			if going[dir] {
				dirs, going[dir] = append(dirs, dir), false
			}
		}
	}
	for path := range side {
		if c, changed := changes[path]; !changed || c.to.kind != absent {
			stays(path)
		}
	}
	for path, c := range changes {
		if c.to.kind != absent {
			stays(path)
		}
	}
	return dirs
}

// makeWay adds the directories that changes need. Below something that is no directory, a change is set aside or dropped.
func (m *merge) makeWay(changes map[string]change, side listing, aside bool) {
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		c := changes[path]
		for i := 0; i < len(path) && c.to.kind != absent; i++ {
			if path[i] != '/' {
				continue
			}
			dir := path[:i]
			will := side[dir].kind
			if above, ok := changes[dir]; ok && above.aside == "" {
				will = above.to.kind
			}
			if will == absent {
				changes[dir] = change{path: dir, to: version{kind: directory}}
			} else if will != directory {
				delete(changes, path)
				delete(m.findings, path)
				if aside {
					changes[path], m.findings[dir] = change{path: path, to: c.to, aside: dir + m.suffix(dir) + path[i:]}, conflict
				}
				break
			}
		}
	}
}

// inOrder lists changes so that each step leaves a sound tree: what a ref names is there before the ref.
// With removeLate, what is in nobody's way goes last, so that a store of objects that was repacked is never without one.
func (s scope) inOrder(changes map[string]change, removeLate bool) []change {
	const clearing, dirs, objects, files, refs, tidying = 0, 1, 2, 3, 4, 5
	var stages [tidying + 1][]change
	for _, path := range slices.Sorted(maps.Keys(changes)) {
		c, stage := changes[path], files
		switch r := s.role(path); {
		case c.to.kind == absent && (r == object || removeLate && !isReplaced(changes, path)):
			stage = tidying
		case c.to.kind == absent:
			stage = clearing
		case c.to.kind == directory:
			stage = dirs
		case r == object:
			stage = objects
		case r.locked():
			stage = refs
		}
		stages[stage] = append(stages[stage], c)
	}
	slices.Reverse(stages[clearing])
	slices.Reverse(stages[tidying])
	return slices.Concat(stages[:]...)
}

// isReplaced reports whether a file or a link takes the place of a directory above path.
func isReplaced(changes map[string]change, path string) bool {
	for dir, _ := safefs.Split(path); dir != ""; dir, _ = safefs.Split(dir) {
		if changes[dir].hasContent() {
			return true
		}
	}
	return false
}
