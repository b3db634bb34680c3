package rootfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These are the mount attributes of most writable and read-only mounts.
const (
	defaultAttrs  = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyAttrs = defaultAttrs | unix.MOUNT_ATTR_RDONLY
)

// A node is an O_PATH descriptor of a file or directory, or the descriptor of a mount, which need not be attached yet.
type node int

func (n node) close() { unix.Close(int(n)) }

// open opens path below n. If the last element is a symlink, it opens the symlink itself. A symlink anywhere else in
// path is an error.
func (n node) open(path string) (node, error) {
	fd, err := unix.Openat2(int(n), strings.TrimPrefix(path, "/"), &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	return node(fd), err
}

// openHost opens a real path on the host. Any symlink in path is an error.
func openHost(path string) (node, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return node(fd), err
}

// kind returns the file type, as one of the S_IF constants.
func (n node) kind() (uint32, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(n), &stat)
	return stat.Mode & unix.S_IFMT, err
}

// matches reports whether path exists below n, and accept returns true for it.
func (n node) matches(path string, accept func(node) bool) bool {
	found, err := n.open(path)
	if err != nil {
		return false
	}
	defer found.close()
	return accept(found)
}

// isMount reports whether n is the root of a mount.
func (n node) isMount() bool {
	var stat unix.Statx_t
	err := unix.Statx(int(n), "", unix.AT_EMPTY_PATH, 0, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// mountID returns the ID of the mount that n is on, or 0 if that is not known.
func (n node) mountID() uint64 {
	var stat unix.Statx_t
	if unix.Statx(int(n), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat) != nil {
		return 0
	}
	return stat.Mnt_id
}

func (n node) isReadOnly() bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(n), &stat) == nil && stat.Flags&unix.ST_RDONLY != 0
}

func (n node) sameAs(other node) bool {
	var a, b unix.Stat_t
	return unix.Fstat(int(n), &a) == nil && unix.Fstat(int(other), &b) == nil && a.Dev == b.Dev && a.Ino == b.Ino
}

// names lists a directory.
func (n node) names() ([]string, error) {
	fd, err := unix.Openat(int(n), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ".")
	defer dir.Close()
	return dir.Readdirnames(0)
}

// clone returns a detached copy of the mount tree at n, with attrs added to every mount in it.
func (n node) clone(attrs uint64) (node, error) {
	fd, err := unix.OpenTree(int(n), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attrs}); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return node(fd), nil
}

// path returns a path to n, for system calls that take no descriptor.
func (n node) path() string { return "/proc/self/fd/" + strconv.Itoa(int(n)) }

// attach mounts n, a detached mount, on top of target.
func (n node) attach(target node) error {
	return unix.MoveMount(int(n), "", int(target), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// bind bind-mounts n on target.
func (n node) bind(target node, attrs uint64) error {
	mount, err := n.clone(attrs)
	if err != nil {
		return err
	}
	defer mount.close()
	return mount.attach(target)
}

// newMount creates a file system, and returns a detached mount of it. Each option is KEY=VALUE or a flag.
func newMount(fsType string, attrs int, options ...string) (node, error) {
	context, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("opening %s: %w", fsType, err)
	}
	defer unix.Close(context)
	for _, option := range append(options, "source="+fsType) {
		if key, value, ok := strings.Cut(option, "="); ok {
			err = unix.FsconfigSetString(context, key, value)
		} else {
			err = unix.FsconfigSetFlag(context, key)
		}
		if err != nil {
			return -1, fmt.Errorf("setting %s on %s: %w", option, fsType, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, fmt.Errorf("making %s: %w", fsType, err)
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attrs)
	if err != nil {
		return -1, fmt.Errorf("mounting %s: %w", fsType, err)
	}
	return node(fd), nil
}
