package safefs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// Info describes a file. The zero Info means that the file does not exist.
type Info struct {
	// Mode holds the type and the permissions, in the format of stat(2).
	Mode     uint32
	UID, GID uint32
	Links    uint32
	Inode    uint64
	Size     int64
	// Mtime and Ctime are in nanoseconds. A program can set Mtime to any value, but not Ctime.
	Mtime, Ctime int64
	whiteout     bool
}

// InfoOf converts the result of stat(2).
func InfoOf(stat *unix.Stat_t) Info {
	return Info{
		Mode: uint32(stat.Mode), Links: uint32(stat.Nlink), //nolint:unconvert // the widths differ between systems
		UID: stat.Uid, GID: stat.Gid, Inode: stat.Ino, Size: stat.Size, Mtime: stat.Mtim.Nano(), Ctime: stat.Ctim.Nano(),
		whiteout: stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == 0,
	}
}

func (i Info) Exists() bool    { return i.Mode != 0 }
func (i Info) IsDir() bool     { return i.Mode&unix.S_IFMT == unix.S_IFDIR }
func (i Info) IsRegular() bool { return i.Mode&unix.S_IFMT == unix.S_IFREG }
func (i Info) IsLink() bool    { return i.Mode&unix.S_IFMT == unix.S_IFLNK }

// IsFile reports whether the file is a regular file or a symlink, which are the types that have Content.
func (i Info) IsFile() bool { return i.IsRegular() || i.IsLink() }

// IsWhiteout reports whether the file is the device with which overlayfs marks a name as removed.
func (i Info) IsWhiteout() bool { return i.whiteout }

// Perm returns the permission bits, without the setuid, setgid and sticky bits.
func (i Info) Perm() uint32 { return i.Mode & 0o777 }

// FileMode returns the type and the permissions as an fs.FileMode.
func (i Info) FileMode() fs.FileMode {
	switch {
	case i.IsLink():
		return fs.ModeSymlink | 0o777
	case i.IsDir():
		return fs.ModeDir | fs.FileMode(i.Perm())
	}
	return fs.FileMode(i.Perm())
}

// Unmodified reports whether i describes the same, unmodified file as earlier. It ignores Ctime, because a rename
// changes that.
func (i Info) Unmodified(earlier Info) bool {
	return i.Inode == earlier.Inode && i.Mode == earlier.Mode && i.Size == earlier.Size && i.Mtime == earlier.Mtime
}

// Age returns the time since the file's last change.
func (i Info) Age() time.Duration { return time.Since(time.Unix(0, i.Ctime)) }

// Settled reports whether any further change to the file would give it a different Ctime. The kernel takes Ctime from a
// coarse clock, so two changes within one tick get the same time.
func (i Info) Settled() bool { return coarseNow() > i.Ctime }

// AwaitSettled waits until Settled is true, for at most one tick of the coarse clock. It does not wait for a Ctime that
// is far in the future.
func (i Info) AwaitSettled() {
	const longestTickMillis = 12
	for range longestTickMillis {
		if i.Settled() || i.Age() < -time.Second {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// An Identity distinguishes a directory from any other that later reuses its name or its inode number.
type Identity struct {
	Inode uint64 `json:"inode"`
	// Born is the creation time in nanoseconds, or zero if the file system does not record it.
	Born int64 `json:"born,omitempty"`
}
