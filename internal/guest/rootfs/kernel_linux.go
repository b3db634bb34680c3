package rootfs

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// addKernel places /proc, /sys and /dev.
func (t *Tree) addKernel() error {
	const inert = plain | unix.MOUNT_ATTR_NOEXEC
	err := t.addFileSystem("/proc", "proc", inert)
	if err == nil && t.full {
		return t.addWholeKernel()
	}
	if err == nil {
		err = t.addFileSystem("/sys", "sysfs", inert|unix.MOUNT_ATTR_RDONLY)
	}
	if errors.Is(err, unix.EPERM) {
		return msg.WithHint(fmt.Errorf("%w: a whole /proc and /sys, without which it refuses new ones: %w", protocol.ErrUnsupported, err),
			"in a container, start it with --security-opt systempaths=unconfined (Podman: unmask=ALL)")
	} else if err != nil {
		return err
	}
	if t.ownsKernelFiles() {
		if err := t.restrainRoot(); err != nil {
			return fmt.Errorf("hiding the kernel's settings from root: %w", err)
		}
	}
	if err := t.addDevices(); err != nil {
		return fmt.Errorf("making /dev: %w", err)
	}
	return nil
}

// addWholeKernel places /sys and /dev as a machine has them.
func (t *Tree) addWholeKernel() error {
	for _, m := range []struct {
		path, fsType string
		options      []string
	}{
		{"/sys", "sysfs", nil}, {"/sys/fs/cgroup", "cgroup2", nil},
		{"/dev", "devtmpfs", nil}, {"/dev/pts", "devpts", []string{"mode=620", "ptmxmode=666"}},
	} {
		if err := t.addFileSystem(m.path, m.fsType, unix.MOUNT_ATTR_NOSUID, m.options...); err != nil {
			return fmt.Errorf("making %s: %w", m.path, err)
		}
	}
	return t.addStreamLinks()
}

// ownsKernelFiles reports whether commands are the machine's root. On an image they may be a user who is only called that.
func (t *Tree) ownsKernelFiles() bool {
	var stat unix.Stat_t
	return os.Geteuid() == 0 && (!t.onImage || unix.Fstatat(int(t.root), "proc", &stat, 0) != nil || stat.Uid == 0)
}

// restrainRoot covers what uid 0 may do as the owner of the kernel's files, with no capability:
// write machine-wide settings, change the mode of an entry for all of /proc's users, and read about the host.
func (t *Tree) restrainRoot() error {
	proc, err := t.root.open("proc")
	if err != nil {
		return err
	}
	defer proc.close()
	names, err := proc.names()
	if err != nil {
		return err
	}
	for _, name := range names {
		var stat unix.Stat_t
		if err := unix.Fstatat(int(proc), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		_, notProcess := strconv.Atoi(name)
		switch {
		case notProcess == nil || stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		case stat.Mode&unix.S_IROTH == 0 || name == "keys":
			err = t.mask(proc, name)
		default:
			err = freeze(proc, name)
		}
		if err != nil {
			return fmt.Errorf("/proc/%s: %w", name, err)
		}
	}
	for _, name := range []string{"sys/firmware", "sys/devices/virtual/dmi", "sys/devices/virtual/powercap"} {
		if err := t.mask(t.root, name); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("/%s: %w", name, err)
		}
	}
	return nil
}

func (t *Tree) addDevices() error {
	if _, err := t.ownDirectory("/dev"); err != nil {
		return err
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		if err := t.addDevice("/dev/" + name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := errors.Join(t.addStreamLinks(), t.symlink("/dev/ptmx", "pts/ptmx")); err != nil {
		return err
	}
	// The machine has 4096 ptys in all, unless it was told otherwise.
	return t.addFileSystem("/dev/pts", "devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "mode=620", "ptmxmode=666", "max=512")
}

func (t *Tree) addStreamLinks() error {
	for name, text := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := t.symlink("/dev/"+name, "/proc/self/fd"+text); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) addDevice(path string) error {
	source, err := openHost(path)
	if err != nil {
		return err
	}
	defer source.close()
	target, err := t.mountPoint(path, false)
	if err != nil {
		return err
	}
	defer target.close()
	// A read-only mount leaves a device writable, and keeps its mode and owner from being changed.
	return source.bind(target, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID)
}
