package safefs

import (
	"errors"
	"io/fs"
)

// maxWalkDepth limits the depth of a walk, and so the number of descriptors that it holds.
const maxWalkDepth = 512

var errTooDeep = errors.New("it has too many levels of directories")

// A Visitor is called for each entry, with the open directory that holds it and that directory's path. It reports
// whether the walk should descend into the entry.
type Visitor func(parent *Dir, dir string, entry Entry) (enter bool, err error)

// An errorPolicy says what a walk does with a directory that it cannot read.
type errorPolicy int

const (
	skipUnreadable errorPolicy = iota
	failOnUnreadable
)

// WalkTree visits everything below d, whose path is path, until visit fails. It skips directories that it cannot read.
func (d *Dir) WalkTree(path string, visit Visitor) error {
	return d.walk(path, visit, 0, skipUnreadable)
}

// WalkAll is like WalkTree, but fails at a directory that it cannot read.
func (d *Dir) WalkAll(path string, visit Visitor) error {
	return d.walk(path, visit, 0, failOnUnreadable)
}

func (d *Dir) walk(path string, visit Visitor, depth int, policy errorPolicy) error {
	entries, err := d.List()
	if depth > maxWalkDepth {
		entries, err = nil, errTooDeep
	}
	if err != nil && policy == failOnUnreadable {
		return err
	}
	for _, entry := range entries {
		enter, err := visit(d, path, entry)
		if err != nil {
			return err
		}
		if !enter {
			continue
		}
		sub, err := d.Sub(entry.Name)
		if err == nil {
			err = sub.walk(Join(path, entry.Name), visit, depth+1, policy)
			sub.Close()
		} else if policy == skipUnreadable {
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RemoveAll removes name and everything below it, regardless of permissions and depth. It is not an error if name does
// not exist.
func (d *Dir) RemoveAll(name string) error {
	for {
		// removeTree moves directories that are too deep up into d. They are then removed in turn.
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

// removeTree removes name recursively. It moves a directory that is too deep into top instead, and appends the new name
// to deferred.
func (d *Dir) removeTree(name string, depth int, top *Dir, deferred *[]string) error {
	err := d.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	info, _ := d.Stat(name)
	if !info.IsDir() {
		return err
	}
	if info.Perm()&0o700 != 0o700 {
		_ = d.Chmod(name, 0o700) // If this failure matters, the next step fails too.
	}
	if depth > maxWalkDepth/4 {
		tempName := TempName()
		*deferred = append(*deferred, tempName)
		return d.Rename(name, top, tempName)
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
