package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// imagesInCache is where paddock keeps images, below its cache directory.
const imagesInCache = "images/v1"

// ShareImage puts an image into the user's cache as if they had pulled its Path, in a few milliseconds: it is unpacked
// once in a run, and mounted there with the user as its owner. What is derived from it is shared too. gc cannot remove it.
func (l *Lab) ShareImage(image Image) {
	l.t.Helper()
	path, home := image.Path(l.t), imageHome(image)
	once, _ := world.unpacked.LoadOrStore(image, sync.OnceValue(func() error {
		pull := exec.Command(binDir+"/paddock", "image", "pull", path)
		pull.Dir, pull.Env = "/", []string{"HOME=" + home, "PADDOCK_HOME=" + home}
		if out, err := pull.CombinedOutput(); err != nil {
			return fmt.Errorf("unpacking %s: %w: %s", path, err, out)
		}
		return nil
	}))
	l.check(once.(func() error)())

	from, to := filepath.Join(home, "cache", imagesInCache), filepath.Join(l.cacheDir(), imagesInCache)
	only := func(dir string) string {
		entries, err := os.ReadDir(filepath.Join(from, dir))
		l.check(err)
		return "/" + dir + "/" + entries[0].Name()
	}
	held, label := only("held"), only("names")
	l.AsUser(func() error { return os.MkdirAll(to+held, 0o700) })
	l.WriteFile(to+label, l.ReadFile(from+label))
	l.mountAsOwn(from+held, to+held, 0)
	l.mountAsOwn(from+held+"/root", to+held+"/root", unix.MOUNT_ATTR_RDONLY)
}

// imageHome is the PADDOCK_HOME in which the tests' own account keeps an image.
func imageHome(image Image) string {
	return filepath.Join(filepath.Dir(binDir), "image-"+string(image))
}

func (l *Lab) cacheDir() string {
	if base := l.Getenv("PADDOCK_HOME"); base != "" {
		return filepath.Join(base, "cache")
	}
	return l.Path("~/.cache/paddock")
}

// mountAsOwn shows the user a directory of the tests' own account, with the user as the owner of all in it.
func (l *Lab) mountAsOwn(dir, at string, attributes uint64) {
	l.t.Helper()
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	l.check(err)
	defer unix.Close(tree)
	attr := unix.MountAttr{Attr_set: attributes}
	if l.UID != os.Getuid() {
		// The kernel takes the mapping from a user namespace, and only a process can make one.
		holder := exec.Command("sleep", "60")
		holder.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: l.UID, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: l.GID, Size: 1}},
		}
		l.check(holder.Start())
		mapping, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
		_ = errors.Join(holder.Process.Kill(), holder.Wait()) // it can only say that it was killed
		l.check(err)
		defer mapping.Close()
		attr.Attr_set, attr.Userns_fd = attributes|unix.MOUNT_ATTR_IDMAP, uint64(mapping.Fd())
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		Skip(l.t, "sharing an image takes id-mapped mounts of tmpfs, from Linux 6.3: "+err.Error())
	}
	l.AsUser(func() error { return unix.MoveMount(tree, "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH) })
}
