package fuse

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

const timeNow, timeOmit = unix.UTIME_NOW, unix.UTIME_OMIT

// openDir opens a directory without following a symlink anywhere in the path. The path must not contain "..".
func openDir(from int, path string) (int, error) {
	for {
		fd, err := unix.Openat2(from, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func statFD(fd int) (stat, error) { return statx(fd, "", unix.AT_EMPTY_PATH) }

func statAt(dir int, name string) (stat, error) { return statx(dir, name, unix.AT_SYMLINK_NOFOLLOW) }

func statx(dir int, name string, flags int) (stat, error) {
	var raw unix.Statx_t
	if err := unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &raw); err != nil {
		return stat{}, err
	}
	when := func(t unix.StatxTimestamp) unix.Timespec { return unix.Timespec{Sec: t.Sec, Nsec: int64(t.Nsec)} }
	st := stat{
		identity{device: uint64(raw.Dev_major)<<32 | uint64(raw.Dev_minor), inode: raw.Ino}, uint32(raw.Mode), raw.Nlink,
		int64(raw.Size), int64(raw.Blocks), when(raw.Atime), when(raw.Mtime), when(raw.Ctime),
	}
	if raw.Mask&unix.STATX_BTIME != 0 {
		st.born = uint64(raw.Btime.Sec)*1e9 + uint64(raw.Btime.Nsec)
	}
	return st, nil
}

// stable returns the part of the identity that never changes while the file exists. An overlay file system, whose
// major device number is 0, gives a file a new birth time at its first write.
func (id identity) stable() identity {
	if id.device>>32 == 0 {
		id.born = 0
	}
	return id
}

func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

const canReopen = true

// reopen opens a regular file again with other flags. It works even if the file has been unlinked.
func reopen(fd, flags int) (int, error) {
	return unix.Open(pathOf(fd), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func chmodFD(fd int, mode uint32) error { return unix.Chmod(pathOf(fd), mode) }

// chmodAt changes a file's mode without following a symlink. Before Linux 6.6, fchmodat(2) always follows one.
func chmodAt(dir int, name string, mode uint32) error {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if st, err := statFD(fd); err != nil || st.kind() == unix.S_IFLNK {
		return unix.ESTALE
	}
	return chmodFD(fd, mode)
}

func setTimesFD(fd int, times []unix.Timespec, _ stat) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, pathOf(fd), times, 0)
}

func makeNode(dir int, name string, kind, mode uint32) error {
	return unix.Mknodat(dir, name, kind|mode, 0)
}

func renameAt(fromDir int, from string, toDir int, to string, flags uint32) error {
	return unix.Renameat2(fromDir, from, toDir, to, uint(flags))
}
