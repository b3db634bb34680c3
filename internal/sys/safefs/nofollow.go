package safefs

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// DirFlags is the flags with which OpenAt opens one.
const DirFlags = unix.O_RDONLY | unix.O_DIRECTORY

// OpenAt opens one name in a directory.
func OpenAt(dir int, name string, flags int, mode uint32) (fd int, err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		fd, err = unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
	}
	return fd, err
}

// WalkAt opens the directory at path below top, and with create makes those that are missing.
func WalkAt(top int, path string, create bool) (int, error) {
	fd, err := OpenAt(top, ".", DirFlags, 0)
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := fd
		if name == ".." {
			fd, err = -1, fs.ErrInvalid
		} else if fd, err = OpenAt(parent, name, DirFlags, 0); create && errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(parent, name, 0o777); err == nil {
				fd, err = OpenAt(parent, name, DirFlags, 0)
			}
		}
		unix.Close(parent)
	}
	return fd, err
}
