package rootfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// mountPoint returns a directory or a non-directory at target, and makes it if need be.
func (t *Tree) mountPoint(target string, dir bool) (node, error) {
	if target == "/" {
		return t.root.open(".")
	}
	fits := func(found node) bool {
		kind, err := found.kind()
		return err == nil && (kind == unix.S_IFDIR) == dir
	}
	if found, err := t.root.open(target); err == nil && fits(found) {
		return found, nil
	} else if err == nil {
		found.close()
	}
	if err := t.create(target, func(parent node, name string) error { return makeEmpty(parent, name, dir) }, fits); err != nil {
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
	if t.root.holds(target, saysText) {
		return nil
	}
	return t.create(target, func(parent node, name string) error { return unix.Symlinkat(text, int(parent), name) }, saysText)
}

// create makes target and its parents. It writes only to the sandbox's own file systems,
// so that a run leaves no trace in the user's directories.
func (t *Tree) create(target string, build func(parent node, name string) error, fits func(node) bool) error {
	holder := t.holder(target)
	if holder.Kind == layout.Bind && !holder.Private && (holder.Writable || t.optional) {
		return NoPlace(holder)
	}
	parent, err := t.mountPoint(path.Dir(target), true)
	if err != nil {
		return err
	}
	defer parent.close()
	name := path.Base(target)
	err = build(parent, name)
	if errors.Is(err, unix.EROFS) && !t.optional {
		if parent, err = t.unfold(parent); err != nil {
			return fmt.Errorf("making room in %s: %w", path.Dir(target), err)
		}
		err = build(parent, name)
	}
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if t.root.holds(target, fits) {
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

// holder returns the deepest entry that target lies in, or one with no Kind for the root.
func (t *Tree) holder(target string) layout.Mount {
	for _, m := range slices.Backward(t.placed) {
		if m.Kind != layout.Symlink && host.Within(m.Target, target) {
			return m
		}
	}
	return layout.Mount{Private: t.onImage}
}

// unfold makes room in a read-only directory, by covering it with one of our own that shows each of its entries.
// Entries that the host adds later do not appear. The new directory is made read-only by Enter.
func (t *Tree) unfold(dir node) (node, error) {
	names, err := dir.names()
	if err != nil {
		return -1, err
	}
	mount, err := newMount("tmpfs", plain, "mode=755")
	if err != nil {
		return -1, err
	}
	t.sealed = append(t.sealed, mount)
	if err := mount.attach(dir); err != nil {
		return -1, err
	}
	for _, name := range names {
		if err := reveal(dir, mount, name); err != nil {
			return -1, fmt.Errorf("%s: %w", name, err)
		}
	}
	return mount, nil
}

func reveal(from, to node, name string) error {
	source, err := from.open(name)
	if err != nil {
		return err
	}
	defer source.close()
	kind, err := source.kind()
	if err == nil {
		err = makeEmpty(to, name, kind == unix.S_IFDIR)
	}
	if err != nil {
		return err
	}
	target, err := to.open(name)
	if err != nil {
		return err
	}
	defer target.close()
	return source.bind(target, readOnly)
}

func makeEmpty(parent node, name string, dir bool) error {
	if dir {
		return unix.Mkdirat(int(parent), name, 0o755)
	}
	return unix.Mknodat(int(parent), name, unix.S_IFREG|0o644, 0)
}
