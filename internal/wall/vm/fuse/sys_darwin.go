package fuse

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// These are UTIME_NOW and UTIME_OMIT from <sys/stat.h>.
const timeNow, timeOmit = -1, -2

// openDir opens a directory without following a symlink anywhere in the path. The path must not contain "..".
func openDir(from int, path string) (int, error) {
	return unix.Openat(from, path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW_ANY|unix.O_CLOEXEC, 0)
}

func statFD(fd int) (stat, error) {
	var st unix.Stat_t
	return convert(&st, unix.Fstat(fd, &st))
}

func statAt(dir int, name string) (stat, error) {
	var st unix.Stat_t
	return convert(&st, unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW))
}

func convert(st *unix.Stat_t, err error) (stat, error) {
	if err != nil {
		return stat{}, err
	}
	id := identity{uint64(st.Dev), st.Ino, uint64(st.Btim.Nano())}
	return stat{id, uint32(st.Mode), uint32(st.Nlink), st.Size, st.Blocks, st.Atim, st.Mtim, st.Ctim}, nil
}

// stable returns the part of the identity that never changes while the file exists. On macOS, setting an earlier mtime
// moves the birth time too. APFS never reuses an inode number, so the birth time is not needed.
func (id identity) stable() identity {
	id.born = 0
	return id
}

// canReopen is false because macOS cannot reopen a descriptor with another mode, so descriptors are never downgraded.
// That does no harm, as macOS can execute a file that is open for writing.
const canReopen = false

func reopen(int, int) (int, error) { return -1, unix.ENOTSUP }

func chmodFD(fd int, mode uint32) error { return unix.Fchmod(fd, mode) }

func chmodAt(dir int, name string, mode uint32) error {
	return unix.Fchmodat(dir, name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

func setTimesFD(fd int, times []unix.Timespec, current stat) error {
	values := make([]unix.Timeval, len(times))
	for i, t := range times {
		switch t.Nsec {
		case timeNow:
			t = unix.NsecToTimespec(time.Now().UnixNano())
		case timeOmit:
			t = []unix.Timespec{current.atime, current.mtime}[i]
		}
		values[i] = unix.NsecToTimeval(t.Nano())
	}
	return unix.Futimes(fd, values)
}

// makeNode creates the file in a private directory and moves it into place, because on macOS these calls take only
// whole paths, and follow symlinks.
func makeNode(dir int, name string, kind, mode uint32) error {
	private, err := os.MkdirTemp("", "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(private)
	path := private + "/n"
	switch kind {
	case unix.S_IFIFO:
		err = unix.Mkfifo(path, mode)
	case unix.S_IFSOCK:
		var fd int
		if fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0); err == nil {
			err = unix.Bind(fd, &unix.SockaddrUnix{Name: path})
			unix.Close(fd)
		}
	default:
		err = os.WriteFile(path, nil, os.FileMode(mode))
	}
	if err != nil {
		return err
	}
	return renameAt(unix.AT_FDCWD, path, dir, name, renameNoReplace)
}

func renameAt(fromDir int, from string, toDir int, to string, flags uint32) error {
	return unix.RenameatxNp(fromDir, from, toDir, to, [...]uint32{renameNoReplace: unix.RENAME_EXCL, renameExchange: unix.RENAME_SWAP}[flags])
}
