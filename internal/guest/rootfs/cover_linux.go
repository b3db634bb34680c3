package rootfs

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A coverError fails the start even for an optional entry, which would otherwise stand unguarded.
type coverError struct{ error }

func (e coverError) Unwrap() error {
	return msg.WithHint(e.error, "if the path was being changed just now, run the command again")
}

// guarded is a Bind and its covers.
type guarded struct {
	mount node
	// hidden is a second copy of a writable mount, which lies under it. It is -1 for a read-only one.
	//
	// The kernel refuses to rename or remove a directory that is a mount point anywhere in the namespace.
	// A mount on the visible directory would pin it, but a rename across a mount fails too, which breaks
	// `git mv`. So the pins go on this copy.
	hidden node
	guards map[string]layout.Guard
}

// add records covers, keeps the stronger of two on one path, and returns the paths, parents first.
func (g *guarded) add(covers []layout.Cover) []string {
	strength := []layout.Guard{layout.Pin, layout.Protect, layout.Mask}
	names := make([]string, len(covers))
	for i, c := range covers {
		names[i] = c.Path
		if slices.Index(strength, c.Guard) > slices.Index(strength, g.guards[c.Path]) {
			g.guards[c.Path] = c.Guard
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// place puts the guard of one path in force, if it is not.
func (t *Tree) place(g *guarded, name string) error {
	var dirs []string
	for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
		if g.guards[dir] == layout.Mask {
			return nil
		}
		dirs = append(dirs, dir)
	}
	slices.Reverse(dirs)
	guard := g.guards[name]
	if guard == layout.Pin {
		dirs = append(dirs, name)
	}
	for _, dir := range dirs {
		if g.hidden < 0 {
			break
		}
		if err := freeze(g.hidden, dir); err != nil {
			return fmt.Errorf("pinning %s: %w", dir, err)
		}
	}
	var err error
	switch guard {
	case layout.Pin:
	case layout.Protect:
		err = freeze(g.mount, name)
	case layout.Mask:
		err = t.mask(g.mount, name)
	default:
		err = errors.New("unknown guard")
	}
	if err != nil {
		return fmt.Errorf("guarding %s: %w", name, err)
	}
	return nil
}

func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

// repair puts back the covers that are missing, and reports whether it could place them all.
func (t *Tree) repair(g *guarded) (whole bool) {
	whole = true
	for _, name := range slices.Sorted(maps.Keys(g.guards)) {
		if !g.mount.holds(name, node.isMount) && t.place(g, name) != nil {
			whole = false
		}
	}
	return whole
}

// freeze makes name read-only, by mounting it on itself.
func freeze(mount node, name string) error {
	found, err := mount.open(name)
	if err != nil {
		return err
	}
	defer found.close()
	if found.isMount() && found.isReadOnly() {
		return nil
	}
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
	case found.sameAs(t.emptyDir) || found.sameAs(t.emptyFile):
		return nil
	case kind == unix.S_IFDIR:
		return t.emptyDir.bind(found, readOnly)
	default:
		return t.emptyFile.bind(found, readOnly)
	}
}
