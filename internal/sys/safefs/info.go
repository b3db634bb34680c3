package safefs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// Info describes what is at a name. The zero Info says that nothing is.
type Info struct {
	// Mode has the type and the permissions, as stat(2) gives them.
	Mode     uint32
	UID, GID uint32
	Links    uint32
	Inode    uint64
	Size     int64
	// Mtime and Ctime are in nanoseconds. A program can set the first, but not the second.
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

// IsFile reports whether it is a regular file or a link: something that has Content.
func (i Info) IsFile() bool { return i.IsRegular() || i.IsLink() }

// IsWhiteout reports whether it is the device with which overlayfs marks a name as removed.
func (i Info) IsWhiteout() bool { return i.whiteout }

// Perm leaves out the setuid, setgid and sticky bits.
func (i Info) Perm() uint32 { return i.Mode & 0o777 }

// FileMode gives the type and Perm in the terms of package fs.
func (i Info) FileMode() fs.FileMode {
	switch {
	case i.IsLink():
		return fs.ModeSymlink | 0o777
	case i.IsDir():
		return fs.ModeDir | fs.FileMode(i.Perm())
	}
	return fs.FileMode(i.Perm())
}

// Untouched reports whether i is still the file that earlier describes. It leaves out Ctime, which a rename changes.
func (i Info) Untouched(earlier Info) bool {
	return i.Inode == earlier.Inode && i.Mode == earlier.Mode && i.Size == earlier.Size && i.Mtime == earlier.Mtime
}

// Age is the time since the last change.
func (i Info) Age() time.Duration { return time.Since(time.Unix(0, i.Ctime)) }

// Settled reports whether any further change would give another Ctime. The kernel takes that from a clock that moves in ticks.
func (i Info) Settled() bool { return coarseNow() > i.Ctime }

// AwaitSettled waits for one tick of that clock, if need be. It does not wait for a time that lies further in the future.
func (i Info) AwaitSettled() {
	const longestTick = 12
	for range longestTick {
		if i.Settled() || i.Age() < -time.Second {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// An Identity tells a directory from any other that takes its name or its inode later.
type Identity struct {
	Inode uint64 `json:"inode"`
	// Born is zero where the file system does not keep it.
	Born int64 `json:"born,omitempty"`
}
