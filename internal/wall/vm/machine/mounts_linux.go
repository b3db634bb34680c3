package machine

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/fuse"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/kernel"
)

// mount creates target if necessary, and mounts a file system of the given kind on it.
func mount(source, target, kind string, flags uintptr, options string) error {
	err := os.MkdirAll(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s at %s: %w", kind, target, err)
	}
	return nil
}

// prepareDevices mounts /dev and /proc, and loads the drivers. It first bind-mounts the initramfs over itself, because
// the guest's pivot_root would fail on the kernel's initial mount.
func prepareDevices() error {
	const root = "/root"
	if err := mount("/", root, "the root", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := errors.Join(unix.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("leaving the first mount: %w", err)
	}
	if err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), mount("proc", "/proc", "proc", 0, "")); err != nil {
		return err
	}
	return kernel.LoadModules()
}

// mountAll mounts the host's files, the image and the sandbox's disk.
func mountAll() error {
	files, err := openPort(FilesPort)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := fuse.Mount(files); err != nil {
		return err
	}
	if err := mount("/dev/vda", Image, "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if err := mount("/dev/vdb", Disk, "ext4", unix.MS_NOATIME, "discard"); err != nil {
		return msg.WithHint(fmt.Errorf("the sandbox's disk is damaged: %w", err), "paddock destroy starts from a fresh one; the project is kept")
	}
	return os.MkdirAll(Copies, 0o700)
}
