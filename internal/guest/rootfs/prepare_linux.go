package rootfs

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// PathInfo describes the file at a path.
type PathInfo struct {
	Type     uint32 // It is one of the S_IF constants.
	Dev, Ino uint64
	Link     string // It is the target, if the file is a symlink.
}

// Describe describes the file at an absolute path. If the last element is a symlink, it describes the symlink itself. A
// symlink anywhere else in path is an error.
func Describe(path string) (PathInfo, error) {
	n, err := openPath(path)
	if err != nil {
		return PathInfo{}, err
	}
	defer n.close()
	return n.describe()
}

// openPath is like node.open for an absolute path.
func openPath(path string) (node, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return node(fd), err
}

func (n node) describe() (PathInfo, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(n), &stat); err != nil {
		return PathInfo{}, err
	}
	found := PathInfo{Type: stat.Mode & unix.S_IFMT, Dev: stat.Dev, Ino: stat.Ino}
	if found.Type == unix.S_IFLNK {
		text := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(int(n), "", text)
		if err != nil {
			return PathInfo{}, err
		}
		found.Link = string(text[:size])
	}
	return found, nil
}

// PrepareMountPoint prepares the source directory of a private Bind from outside the sandbox, so that bubblewrap can
// place entry inside it. It creates the entry's symlink, or else a mount point, which is a directory if dir is true.
// The entry's target is interpreted as if source were the root.
func PrepareMountPoint(source string, entry layout.Mount, dir bool) error {
	root, err := openHost(source)
	if err != nil {
		return err
	}
	defer root.close()
	t := &Tree{root: root, placed: []layout.Mount{{Kind: layout.Bind, Source: source, Target: "/", Private: true}}}
	if entry.Kind == layout.Symlink {
		return t.symlink(entry.Target, entry.Source)
	}
	return t.create(entry.Target, emptyMaker(dir), func(found node) bool {
		kind, err := found.kind()
		return err == nil && kind != unix.S_IFLNK && (kind == unix.S_IFDIR) == dir
	})
}

// MissingMountPointError returns the error for an entry whose mount point would have to be created in enclosing, which is a directory
// of the host.
func MissingMountPointError(enclosing layout.Mount) error {
	return msg.WithHint(fmt.Errorf("%s, which is the host's %s, has no file or directory at that path to mount it on", enclosing.Target, enclosing.Source),
		"make an empty file or directory there first, or choose another path")
}
