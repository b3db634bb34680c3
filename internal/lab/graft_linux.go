package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Graft makes a directory appear at another path, for the user's later commands alone. It hides whatever the
// machine has under the first part of that path. A directory that was itself at the top leaves a link behind.
//
//	l.Graft(l.TempDir(), "/nix/store")
//	l.Graft("/home", "/sysroot/home")
func (l *Lab) Graft(dir, at string) {
	l.t.Helper()
	root := l.TempDir()
	top, _, _ := strings.Cut(at[1:], "/")
	l.AsUser(func() error {
		entries, err := os.ReadDir("/")
		if err != nil {
			return err
		}
		if err := unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755"); err != nil {
			return err
		}
		// Otherwise it would be copied into itself, with /tmp.
		errs := []error{unix.Mount("", root, "", unix.MS_UNBINDABLE, ""), bindDir(dir, root+at)}
		for _, entry := range entries {
			switch path := "/" + entry.Name(); {
			case entry.Name() == top:
			case path == dir:
				errs = append(errs, os.Symlink(at[1:], root+path))
			case entry.IsDir():
				errs = append(errs, bindDir(path, root+path))
			case entry.Type() == fs.ModeSymlink:
				text, err := os.Readlink(path)
				errs = append(errs, err, os.Symlink(text, root+path))
			}
		}
		if err := errors.Join(append(errs, unix.Mount("", root, "", unix.MS_PRIVATE, ""), unix.Chdir(root))...); err != nil {
			return err
		}
		if err := unix.PivotRoot(".", "."); err != nil {
			return err
		}
		return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
	})
}

func bindDir(source, target string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return &fs.PathError{Op: "bind", Path: filepath.Clean(source), Err: err}
	}
	return nil
}

// FreezeHome makes the home a read-only file system for the user's later commands. The project stays writable.
func (l *Lab) FreezeHome() {
	l.t.Helper()
	l.AsUser(func() error {
		if err := errors.Join(bindDir(l.Project, l.Project), bindDir(l.Home, l.Home)); err != nil {
			return err
		}
		return unix.MountSetattr(unix.AT_FDCWD, l.Home, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	})
}
