// Package nofollow reaches into a tree that a sandbox can write, one name at a time. Unlike os.Root it follows
// no link at all, not even one that stays inside, since that could lead to a guarded path.
package nofollow

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// Directory is the flags with which Open opens one.
const Directory = unix.O_RDONLY | unix.O_DIRECTORY

// Open opens one name in a directory.
func Open(dir int, name string, flags int, mode uint32) (fd int, err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
	}
	return fd, err
}

// Dir opens the directory at path below top, and with create makes those that are missing.
func Dir(top int, path string, create bool) (int, error) {
	fd, err := Open(top, ".", Directory, 0)
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := fd
		if name == ".." {
			fd, err = -1, fs.ErrInvalid
		} else if fd, err = Open(parent, name, Directory, 0); create && errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(parent, name, 0o777); err == nil {
				fd, err = Open(parent, name, Directory, 0)
			}
		}
		unix.Close(parent)
	}
	return fd, err
}
