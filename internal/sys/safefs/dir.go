// Package safefs reads and changes a tree that someone else may change at the same moment. It works one name at a time,
// below an open directory, and follows no link, not even one that stays in the tree. Start with [OpenDir].
package safefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxNames bounds the listing of one directory.
const MaxNames = 2_000_000

// A Dir is an open directory.
type Dir struct{ fd int }

// OpenDir opens a directory by its real path.
func OpenDir(path string) (*Dir, error) {
	fd, err := OpenAt(unix.AT_FDCWD, path, DirFlags, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Dir{fd}, nil
}

// OpenReal is OpenDir, but fails if any part of the path has become a link.
func OpenReal(path string) (*Dir, error) {
	fd, err := OpenRealFD(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Dir{fd}, nil
}

// ProcPath returns a path that leads to d for as long as it is open, even if no other path does. It needs Linux.
func (d *Dir) ProcPath() string { return "/proc/self/fd/" + strconv.Itoa(d.fd) + "/." }

// OpenFile opens a name with the flags of open(2), and does not wait on a FIFO. A new file is for its owner alone.
func (d *Dir) OpenFile(name string, flags int) (*os.File, error) {
	fd, err := OpenAt(d.fd, name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Close does nothing for a nil Dir.
func (d *Dir) Close() {
	if d != nil {
		unix.Close(d.fd)
	}
}

// Sub opens the directory of that name.
func (d *Dir) Sub(name string) (*Dir, error) {
	fd, err := OpenAt(d.fd, name, DirFlags, 0)
	if err != nil {
		return nil, err
	}
	return &Dir{fd}, nil
}

// Walk opens the directory at a slash path below d, which is "" for d itself. With create it makes those that are missing.
func (d *Dir) Walk(path string, create bool) (*Dir, error) {
	fd, err := WalkAt(d.fd, path, create)
	if err != nil {
		return nil, err
	}
	return &Dir{fd}, nil
}

// IsGone reports whether an error says that a name, or a directory on the way to it, is not there.
func IsGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Stat describes a name, or d itself for ".". A name that is not there, like any in a nil Dir, gives the zero Info and no error.
func (d *Dir) Stat(name string) (Info, error) {
	if d == nil {
		return Info{}, nil
	}
	var stat unix.Stat_t
	err := d.RawStat(name, &stat)
	if err == nil {
		return InfoOf(&stat), nil
	} else if IsGone(err) {
		return Info{}, nil
	}
	return Info{}, err
}

// RawStat is Stat for a caller that needs every field.
func (d *Dir) RawStat(name string, stat *unix.Stat_t) error {
	for {
		err := unix.Fstatat(d.fd, name, stat, unix.AT_SYMLINK_NOFOLLOW)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// DiskUse returns the bytes that a name takes on the disk, or 0 if that cannot be had.
func (d *Dir) DiskUse(name string) int64 {
	var stat unix.Stat_t
	if d.RawStat(name, &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
}

// StatPath is Stat for a slash path below d.
func (d *Dir) StatPath(path string) (Info, error) {
	dir, name := Split(path)
	parent, err := d.Walk(dir, false)
	if IsGone(err) {
		return Info{}, nil
	} else if err != nil {
		return Info{}, err
	}
	defer parent.Close()
	return parent.Stat(name)
}

// An Entry is one name of a listing.
type Entry struct {
	Name  string
	IsDir bool
}

// List returns the entries in order of name. A nil Dir has none.
func (d *Dir) List() ([]Entry, error) {
	if d == nil {
		return nil, nil
	}
	entries, err := d.readEntries()
	if len(entries) > MaxNames {
		return nil, fmt.Errorf("it has over %d names", MaxNames)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// Find looks for a name in a listing.
func Find(entries []Entry, name string) (Entry, bool) {
	i, found := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
	if !found {
		return Entry{}, false
	}
	return entries[i], true
}

// Mkdir makes a directory, whose mode the umask may narrow.
func (d *Dir) Mkdir(name string, perm uint32) error { return unix.Mkdirat(d.fd, name, perm) }

// Remove removes anything but a directory.
func (d *Dir) Remove(name string) error { return unix.Unlinkat(d.fd, name, 0) }

// RemoveDir removes an empty directory.
func (d *Dir) RemoveDir(name string) error { return unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR) }

// IsNotEmpty reports whether RemoveDir has failed because the directory holds something.
func IsNotEmpty(err error) bool { return errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) }

// Link gives a file a second name.
func (d *Dir) Link(name string, to *Dir, newName string) error {
	return unix.Linkat(d.fd, name, to.fd, newName, 0)
}

// Rename moves a name to one that is free, and fails with fs.ErrExist otherwise.
func (d *Dir) Rename(name string, to *Dir, newName string) error {
	err := renameExclusive(d.fd, name, to.fd, newName)
	if !isUnsupported(err) {
		return err
	}
	// NFS and most FUSE file systems take no flags, so there a short race remains.
	present, err := to.Stat(newName)
	if err != nil {
		return err
	} else if present.Exists() {
		return unix.EEXIST
	}
	return unix.Renameat(d.fd, name, to.fd, newName)
}

// Replace moves a name onto another, whatever file that holds.
func (d *Dir) Replace(name string, to *Dir, newName string) error {
	return unix.Renameat(d.fd, name, to.fd, newName)
}

func isUnsupported(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.ENOSYS)
}

// Readlink returns what a link says.
func (d *Dir) Readlink(name string) (string, error) {
	buf := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(d.fd, name, buf)
	if err != nil {
		return "", err
	}
	return string(buf[:size]), nil
}

// SetTime sets the time of modification, in nanoseconds.
func (d *Dir) SetTime(name string, mtime int64) error {
	at := unix.NsecToTimespec(mtime)
	return unix.UtimesNanoAt(d.fd, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

// ChmodSelf sets the mode of d.
func (d *Dir) ChmodSelf(mode uint32) error { return unix.Fchmod(d.fd, mode) }

// Unlock gives the owner the permissions in need on d, and returns what takes them away again.
func (d *Dir) Unlock(need uint32) (relock func()) {
	info, err := statFD(d.fd)
	mode := info.Mode & 0o7777
	if err != nil || mode&need == need || d.ChmodSelf(mode|need) != nil {
		return func() {}
	}
	return func() { d.Relock(mode|need, mode) }
}

// Relock sets the mode of d back from unlocked to locked, unless someone has set another meanwhile.
func (d *Dir) Relock(unlocked, locked uint32) {
	info, err := statFD(d.fd)
	if err == nil && info.Mode&0o7777 == unlocked {
		_ = d.ChmodSelf(locked) // a directory that stays open to its owner harms nobody
	}
}

// Join adds a name to a slash path, which is "" at the top.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Split is the reverse of Join.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Under reports whether a slash path is dir or lies below it.
func Under(dir, path string) bool {
	return dir == "" || strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
