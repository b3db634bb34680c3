package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// mountImage returns a new mount of the image, which is writable even if it is to be sealed later.
func (t *Tree) mountImage(root layout.Root) (node, error) {
	attrs := plain
	if t.full {
		attrs = 0
	}
	image, err := openHost(root.Dir)
	if err != nil {
		return -1, &fs.PathError{Op: "opening the image at", Path: root.Dir, Err: err}
	}
	defer image.close()
	if root.Layer == "" && !root.ReadOnly {
		fd, err := unix.OpenTree(int(image), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
		if err == nil {
			err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: uint64(attrs)})
		}
		if err != nil {
			return -1, fmt.Errorf("mounting the image: %w", err)
		}
		return node(fd), nil
	}

	lower, layer := image.path(), node(-1)
	if root.Layer != "" {
		if layer, err = openHost(root.Layer); err != nil {
			return -1, &fs.PathError{Op: "opening the writable layer at", Path: root.Layer, Err: err}
		}
		defer layer.close()
		if err := divide(layer); err != nil {
			return -1, err
		}
	}
	if root.ReadOnly {
		if layer >= 0 {
			lower = layer.path() + "/upper:" + lower
		}
		if layer, err = passingLayer(); err != nil {
			return -1, err
		}
		defer layer.close()
		defer unix.Unmount(layer.path(), unix.MNT_DETACH) //nolint:errcheck // it would go with the host's tree
	}
	// An index would have the kernel refuse a layer whose last mount it is still clearing away.
	options := []string{"lowerdir=" + lower, "upperdir=" + layer.path() + "/upper", "workdir=" + layer.path() + "/work", "index=off"}
	if !t.full {
		options = append(options, "userxattr")
	}
	mount, err := newMount("overlay", attrs, options...)
	if err != nil {
		return -1, msg.WithHint(fmt.Errorf("laying a writable layer over the image: %w", err),
			"keep paddock's state on ext4, XFS or Btrfs, not on NFS or an overlay: PADDOCK_HOME moves it")
	}
	return mount, nil
}

// passingLayer returns a layer in memory, for the mount points. Before Linux 6.15 an overlay takes only attached mounts.
func passingLayer() (node, error) {
	layer, err := newMount("tmpfs", plain)
	if err != nil {
		return -1, err
	}
	if err := unix.MoveMount(int(layer), "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return -1, fmt.Errorf("attaching a layer in memory: %w", err)
	}
	return layer, divide(layer)
}

// divide makes the two directories that an overlay needs.
func divide(layer node) error {
	for _, name := range []string{"upper", "work"} {
		if err := makeEmpty(layer, name, true); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("making the writable layer: %w", err)
		}
	}
	return nil
}

// inImage returns what a path leads to, with the image for the root of its links. It is for use before anything is mounted there.
func (t *Tree) inImage(name string) (node, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS}
	// Any rename or mount on the machine can make the kernel unsure of a "..".
	const tries = 64
	fd, err := unix.Openat2(int(t.root), name, how)
	for i := 0; i < tries && errors.Is(err, unix.EAGAIN); i++ {
		fd, err = unix.Openat2(int(t.root), name, how)
	}
	return node(fd), err
}

// fitImage changes the image's files, and returns the entries that are left, where its links lead them.
func (t *Tree) fitImage(setup protocol.Setup, entries []layout.Mount) (mounts []layout.Mount, err error) {
	if t.env = setup.Root.Env; setup.Root.OwnEnv {
		t.env = os.Environ()
	}
	if err := t.addAccount(setup.Account); err != nil {
		return nil, err
	}
	for _, m := range entries {
		if m.Kind != layout.Append {
			mounts = append(mounts, m)
		} else {
			t.appendTo(m)
		}
	}
	for i := range mounts {
		t.followLinks(mounts, mounts[i].Target)
	}
	return Ordered(mounts), nil
}

// followLinks moves the entry at target, with those in it, to where the image's links lead: /bin/tool to /usr/bin/tool.
// An earlier run may have made the link, so it must not change how entries lie in one another, which the guards rest on.
// A link that is not followed is in the way, and is renamed.
func (t *Tree) followLinks(mounts []layout.Mount, target string) {
	if slices.ContainsFunc(mounts, func(m layout.Mount) bool { return m.Target != target && host.Within(m.Target, target) }) {
		return
	}
	to := t.realPlace(target)
	if to == target || slices.ContainsFunc([]string{"/proc", "/sys", "/dev", layout.RunDir}, func(own string) bool { return host.Within(own, to) }) {
		return
	}
	for _, m := range mounts {
		if host.Within(to, m.Target) || host.Within(m.Target, to) && m.Kind != layout.Tmpfs {
			return
		}
	}
	for i, m := range mounts {
		if host.Within(target, m.Target) {
			mounts[i].Target = to + m.Target[len(target):]
		}
	}
}

// realPlace resolves the links among those parents of target that exist.
func (t *Tree) realPlace(target string) string {
	for dir := path.Dir(target); dir != "/"; dir = path.Dir(dir) {
		found, err := t.root.open(dir + "/.")
		if err == nil {
			found.close()
			break
		}
		if errors.Is(err, unix.ENOENT) {
			break // before any link
		}
		if found, err = t.inImage(dir + "/."); err != nil {
			continue
		}
		// The image is mounted on "/", so the kernel names its directories as they will be named inside.
		resolved, err := os.Readlink(found.path())
		found.close()
		if err == nil {
			return path.Join(resolved, strings.TrimPrefix(target, dir))
		}
	}
	return target
}

// Env returns the image's variables, with USER and SHELL.
func (t *Tree) Env() []string { return t.env }
