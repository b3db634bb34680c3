package rootfs

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// A coverError fails the start even for an optional entry, which would otherwise stand unguarded.
type coverError struct{ error }

func (e coverError) Unwrap() error {
	return hint.With(e.error, "if the path was being changed just now, run the command again")
}

// pin keeps the directories above each cover from being renamed or removed.
//
// The kernel refuses that for a directory that is a mount point anywhere in the namespace. Mounting on
// the visible directory would do, but a rename across a mount fails too, which breaks `git mv`.
// So the mounts go on a second copy of the tree at target, which the visible one then hides.
func pin(source, target node, covers []layout.Cover) error {
	dirs := map[string]bool{}
	for _, c := range covers {
		if c.Guard == layout.Pin {
			dirs[c.Path] = true
		}
		for dir := path.Dir(c.Path); dir != "." && dir != "/"; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	if len(dirs) == 0 {
		return nil
	}
	hidden, err := source.clone(readOnly)
	if err != nil {
		return err
	}
	defer hidden.close()
	if err := hidden.attach(target); err != nil {
		return err
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if err := freeze(hidden, dir); err != nil {
			return fmt.Errorf("pinning %s: %w", dir, err)
		}
	}
	return nil
}

// cover guards paths in an attached mount.
func (t *Tree) cover(mount node, covers []layout.Cover) error {
	guards := map[string]layout.Guard{}
	for _, c := range covers {
		if c.Guard != layout.Pin && guards[c.Path] != layout.Mask {
			guards[c.Path] = c.Guard
		}
	}
	masked := func(name string) bool {
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if guards[dir] == layout.Mask {
				return true
			}
		}
		return false
	}
	for _, name := range slices.Sorted(maps.Keys(guards)) {
		var err error
		switch {
		case masked(name):
		case guards[name] == layout.Mask:
			err = t.mask(mount, name)
		default:
			err = freeze(mount, name)
		}
		if err != nil {
			return fmt.Errorf("guarding %s: %w", name, err)
		}
	}
	return nil
}

// freeze makes name read-only, by mounting it on itself.
func freeze(mount node, name string) error {
	found, err := mount.open(name)
	if err != nil {
		return err
	}
	defer found.close()
	return found.bind(found, readOnly)
}

func (t *Tree) mask(mount node, name string) error {
	found, err := mount.open(name)
	if err != nil {
		return err
	}
	defer found.close()
	switch kind, err := found.kind(); {
	case err != nil:
		return err
	case kind == unix.S_IFDIR:
		return t.emptyDir.bind(found, readOnly)
	default:
		return t.emptyFile.bind(found, readOnly)
	}
}
