package safefs

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func (d *Dir) readEntries() ([]Entry, error) {
	fd, err := OpenAt(d.fd, ".", DirFlags, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ".")
	defer dir.Close()
	found, err := dir.ReadDir(MaxNames + 1)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	entries := make([]Entry, len(found))
	for i, entry := range found {
		entries[i] = Entry{Name: entry.Name(), IsDir: entry.IsDir()}
	}
	return entries, err
}

func renameExclusive(from int, name string, to int, newName string) error {
	return unix.RenameatxNp(from, name, to, newName, unix.RENAME_EXCL)
}

func exchange(from int, name string, to int, other string) error {
	return unix.RenameatxNp(from, name, to, other, unix.RENAME_SWAP)
}

func keepAccessTime(Info) int { return 0 }

// cloneFile reports false: macOS clones only to a name, not into a file that is open.
func cloneFile(_, _ int) bool { return false }

// hasWriter reports false: macOS has no leases for ordinary programs.
func hasWriter(int) bool { return false }

func coarseNow() int64 { return time.Now().UnixNano() }

// stageUnnamed reports false: macOS has no files without a name.
func (*Dir) stageUnnamed(*Content, Spot) (bool, error) { return false, nil }

// Chmod sets the mode of a name, and follows no link.
func (d *Dir) Chmod(name string, mode uint32) error {
	return unix.Fchmodat(d.fd, name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

// Identity returns that of d.
func (d *Dir) Identity() (Identity, error) {
	var stat unix.Stat_t
	err := unix.Fstat(d.fd, &stat)
	return Identity{Inode: stat.Ino, Born: stat.Btim.Nano()}, err
}

// IdentityOf returns that of what is at a path, which may have links on its way.
func IdentityOf(path string) (Identity, error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	return Identity{Inode: stat.Ino, Born: stat.Btim.Nano()}, err
}

// SameMount reports whether a name can be renamed from d into other.
func (d *Dir) SameMount(other *Dir) bool {
	var ours, theirs unix.Stat_t
	return unix.Fstat(d.fd, &ours) == nil && unix.Fstat(other.fd, &theirs) == nil && ours.Dev == theirs.Dev
}

// MakeWhiteout fails: macOS has no overlayfs.
func (*Dir) MakeWhiteout(string) error { return errors.ErrUnsupported }

// IsOpaque reports false: macOS has no overlayfs.
func (*Dir) IsOpaque() bool { return false }

// MakeOpaque fails: macOS has no overlayfs.
func (*Dir) MakeOpaque() error { return errors.ErrUnsupported }

// ClearOpaque has nothing to clear.
func (*Dir) ClearOpaque() error { return nil }

// HasAttributes reports true, since it does not look.
func (*Dir) HasAttributes(string) bool { return true }
