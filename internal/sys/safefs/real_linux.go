package safefs

import (
	"strings"

	"golang.org/x/sys/unix"
)

// OpenRealFD opens the directory at an absolute path, and fails if any part of that has become a link.
func OpenRealFD(path string) (int, error) {
	// The directories on the way need not be readable.
	const passing = unix.O_PATH | unix.O_DIRECTORY
	fd, err := OpenAt(unix.AT_FDCWD, "/", passing, 0)
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := fd
		fd, err = OpenAt(parent, name, passing, 0)
		unix.Close(parent)
	}
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	return OpenAt(fd, ".", DirFlags, 0)
}
