package rootfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
)

// mountPoint returns a directory or a non-directory at target, and makes it if need be.
func (t *Tree) mountPoint(target string, dir bool) (node, error) {
	if target == "/" {
		return t.root.open(".")
	}
	if found, err := t.root.open(target); err == nil {
		if kind, err := found.kind(); err == nil && (kind == unix.S_IFDIR) == dir {
			return found, nil
		}
		found.close()
	}
	err := t.create(target, func(parent node, name string) error {
		if dir {
			return unix.Mkdirat(int(parent), name, 0o755)
		}
		return unix.Mknodat(int(parent), name, unix.S_IFREG|0o644, 0)
	}, func(found node) bool {
		kind, err := found.kind()
		return err == nil && (kind == unix.S_IFDIR) == dir
	})
	if err != nil {
		return -1, err
	}
	return t.root.open(target)
}

func (t *Tree) symlink(target, text string) error {
	saysText := func(found node) bool {
		buf := make([]byte, len(text)+1)
		size, err := unix.Readlinkat(int(found), "", buf)
		return err == nil && string(buf[:size]) == text
	}
	if t.holds(target, saysText) {
		return nil
	}
	return t.create(target, func(parent node, name string) error { return unix.Symlinkat(text, int(parent), name) }, saysText)
}

func (t *Tree) holds(target string, fits func(node) bool) bool {
	found, err := t.root.open(target)
	if err != nil {
		return false
	}
	defer found.close()
	return fits(found)
}

// create makes target and its parents. It writes only to the sandbox's own file systems,
// so that a run leaves no trace in the user's directories.
func (t *Tree) create(target string, build func(parent node, name string) error, fits func(node) bool) error {
	holder := t.holder(target)
	if holder.Kind == layout.Bind && !holder.Private {
		return hint.With(fmt.Errorf("%s, which is the host's %s, has no such place for it", holder.Target, holder.Source),
			"make an empty file or directory there first, or choose another path")
	}
	parent, err := t.mountPoint(path.Dir(target), true)
	if err != nil {
		return err
	}
	defer parent.close()
	name := path.Base(target)
	err = build(parent, name)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if t.holds(target, fits) {
		return nil // another start of the same sandbox made it just now
	}
	if !holder.Private {
		return fmt.Errorf("%s is in the way", target)
	}
	aside := name + ".moved-" + rand.Text()[:6]
	if err := unix.Renameat(int(parent), name, int(parent), aside); err != nil {
		return fmt.Errorf("moving %s out of the way: %w", target, err)
	}
	return build(parent, name)
}

// holder returns the deepest entry that target lies in, or the zero Mount for the root.
func (t *Tree) holder(target string) layout.Mount {
	for _, m := range slices.Backward(t.placed) {
		if m.Kind != layout.Symlink && host.Within(m.Target, target) {
			return m
		}
	}
	return layout.Mount{}
}
