package safefs

import (
	"errors"
	"io/fs"
)

// maxWalkDepth bounds the descriptors that a walk holds.
const maxWalkDepth = 512

var errTooDeep = errors.New("it has too many levels of directories")

// A Visitor is given each entry with its directory and that directory's path. It reports whether the walk is to go into the entry.
type Visitor func(parent *Dir, dir string, entry Entry) (enter bool, err error)

// WalkTree visits all below d, which is at path, until visit fails. It passes over a directory that it cannot read.
func (d *Dir) WalkTree(path string, visit Visitor) error { return d.walk(path, visit, 0, false) }

// WalkAll is WalkTree, but fails at a directory that it cannot read.
func (d *Dir) WalkAll(path string, visit Visitor) error { return d.walk(path, visit, 0, true) }

func (d *Dir) walk(path string, visit Visitor, depth int, strict bool) error {
	entries, err := d.List()
	if depth > maxWalkDepth {
		entries, err = nil, errTooDeep
	}
	if err != nil && strict {
		return err
	}
	for _, entry := range entries {
		enter, err := visit(d, path, entry)
		if err != nil {
			return err
		} else if !enter {
			continue
		}
		sub, err := d.Sub(entry.Name)
		if err == nil {
			err = sub.walk(Join(path, entry.Name), visit, depth+1, strict)
			sub.Close()
		} else if !strict {
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RemoveAll removes a name with all that it holds, whatever their modes and depth. A name that is not there is no error.
func (d *Dir) RemoveAll(name string) error {
	for {
		// Directories that lie too deep are moved up here, and removed in their turn.
		var deferred []string
		if err := d.removeTree(name, 0, d, &deferred); err != nil || len(deferred) == 0 {
			return err
		}
		for _, other := range deferred[1:] {
			if err := d.RemoveAll(other); err != nil {
				return err
			}
		}
		name = deferred[0]
	}
}

func (d *Dir) removeTree(name string, depth int, top *Dir, deferred *[]string) error {
	err := d.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if info, _ := d.Stat(name); !info.IsDir() {
		return err
	} else if info.Perm()&0o700 != 0o700 {
		_ = d.Chmod(name, 0o700) // if it matters, the next step fails
	}
	if depth > maxWalkDepth/4 {
		*deferred = append(*deferred, TempName())
		return d.Rename(name, top, (*deferred)[len(*deferred)-1])
	}
	sub, err := d.Sub(name)
	if err != nil {
		return err
	}
	defer sub.Close()
	entries, err := sub.readEntries()
	for _, entry := range entries {
		if err == nil {
			err = sub.removeTree(entry.Name, depth+1, top, deferred)
		}
	}
	if err != nil {
		return err
	}
	return d.RemoveDir(name)
}
