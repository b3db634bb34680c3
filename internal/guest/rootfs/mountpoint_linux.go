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

// These constants name the values of the dir parameter of mountPoint and makeEmpty.
const (
	asFile = false
	asDir  = true
)

// mountPoint opens target, which must be a directory if dir is true and anything else otherwise. It creates target if
// necessary.
func (t *Tree) mountPoint(target string, dir bool) (node, error) {
	if target == "/" {
		return t.root.open(".")
	}
	hasRightType := func(found node) bool {
		kind, err := found.kind()
		return err == nil && (kind == unix.S_IFDIR) == dir
	}
	if found, err := t.root.open(target); err == nil {
		if hasRightType(found) {
			return found, nil
		}
		found.close()
	}
	if err := t.create(target, emptyMaker(dir), hasRightType); err != nil {
		return -1, err
	}
	return t.root.open(target)
}

// symlink creates a symlink at target that points to text, unless that symlink exists.
func (t *Tree) symlink(target, text string) error {
	hasLinkText := func(found node) bool {
		buf := make([]byte, len(text)+1)
		size, err := unix.Readlinkat(int(found), "", buf)
		return err == nil && string(buf[:size]) == text
	}
	if t.root.matches(target, hasLinkText) {
		return nil
	}
	return t.create(target, func(parent node, name string) error { return unix.Symlinkat(text, int(parent), name) }, hasLinkText)
}

// create creates the parents of target, and calls build to create target itself. If something is already there and
// accept returns true for it, that is used instead. create writes only to the sandbox's own file systems, so that a run
// leaves no trace in the user's directories.
func (t *Tree) create(target string, build func(parent node, name string) error, accept func(node) bool) error {
	enclosing := t.enclosingMount(target)
	inHostDir := enclosing.Kind == layout.Bind && !enclosing.Private
	if inHostDir && (enclosing.Writable || t.placingOptional) {
		return MissingMountPointError(enclosing)
	}
	parent, err := t.mountPoint(path.Dir(target), asDir)
	if err != nil {
		return err
	}
	defer parent.close()
	name := path.Base(target)
	err = build(parent, name)
	if errors.Is(err, unix.EROFS) && !t.placingOptional {
		if parent, err = t.shadowWithTmpfs(parent); err != nil {
			return fmt.Errorf("making room in %s: %w", path.Dir(target), err)
		}
		err = build(parent, name)
	}
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if t.root.matches(target, accept) {
		return nil // Another start of the same sandbox has just created it.
	}
	if !enclosing.Private {
		return fmt.Errorf("%s is in the way", target)
	}
	aside := name + ".moved-" + rand.Text()[:6]
	if err := unix.Renameat(int(parent), name, int(parent), aside); err != nil {
		return fmt.Errorf("moving %s out of the way: %w", target, err)
	}
	return build(parent, name)
}

// enclosingMount returns the deepest entry that contains target. For the root it returns a Mount without a Kind.
func (t *Tree) enclosingMount(target string) layout.Mount {
	for _, m := range slices.Backward(t.placed) {
		if m.Kind != layout.Symlink && host.Within(m.Target, target) {
			return m
		}
	}
	return layout.Mount{Private: t.onImage}
}

// shadowWithTmpfs makes it possible to create entries in a read-only directory. It mounts a tmpfs over the directory,
// and binds each existing entry into the tmpfs. Entries that the host adds later do not appear. Enter makes the tmpfs
// read-only.
func (t *Tree) shadowWithTmpfs(dir node) (node, error) {
	names, err := dir.names()
	if err != nil {
		return -1, err
	}
	mount, err := newMount("tmpfs", defaultAttrs, "mode=755")
	if err != nil {
		return -1, err
	}
	t.readOnlyAtEnter = append(t.readOnlyAtEnter, mount)
	if err := mount.attach(dir); err != nil {
		return -1, err
	}
	for _, name := range names {
		if err := bindEntry(dir, mount, name); err != nil {
			return -1, fmt.Errorf("%s: %w", name, err)
		}
	}
	return mount, nil
}

// bindEntry bind-mounts name from one directory into another, read-only.
func bindEntry(from, to node, name string) error {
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
	return source.bind(target, readOnlyAttrs)
}

// emptyMaker returns a function for Tree.create that makes an empty directory or file.
func emptyMaker(dir bool) func(parent node, name string) error {
	return func(parent node, name string) error { return makeEmpty(parent, name, dir) }
}

func makeEmpty(parent node, name string, dir bool) error {
	if dir {
		return unix.Mkdirat(int(parent), name, 0o755)
	}
	return unix.Mknodat(int(parent), name, unix.S_IFREG|0o644, 0)
}
