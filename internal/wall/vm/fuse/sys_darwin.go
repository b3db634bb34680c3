package fuse

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// From <sys/stat.h>.
const timeNow, timeKept = -1, -2

// openDir follows no link anywhere in the path, which has no ".." in it.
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

// lasting is the part that stays while the file does. Its birth moves with an earlier mtime, and APFS uses no number twice.
func (id identity) lasting() identity {
	id.born = 0
	return id
}

// So files are not parked. A program that is open for writing can be run here.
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
		case timeKept:
			t = []unix.Timespec{current.atime, current.mtime}[i]
		}
		values[i] = unix.NsecToTimeval(t.Nano())
	}
	return unix.Futimes(fd, values)
}

// makeNode makes it elsewhere and moves it, since these calls take only whole paths, and follow links.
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
