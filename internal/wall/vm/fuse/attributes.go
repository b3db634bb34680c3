package fuse

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// lookup handles FUSE_LOOKUP.
func (s *Server) lookup(dir *node, args *decoder) error {
	name := args.cstring()
	if err := checkName(name); err != nil {
		return err
	}
	if dir.share == nil {
		return s.lookupShare(name)
	}
	if dir.placeholder {
		return unix.ENOENT
	}
	opened, err := s.openDirNode(dir)
	if err != nil {
		return err
	}
	if err = s.putChild(opened, name); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if dir.watch != 0 {
		s.setEntry(dirEntry{dir, name}, nil)
	}
	// An entry with node id 0 lets the guest cache that the name is missing.
	s.out.u64(0, 0, entryTTL(dir))
	s.out.zeros(entrySize - 24)
	return nil
}

// lookupShare looks up a name in the top directory, where each name is the number of a share.
func (s *Server) lookupShare(name string) error {
	number, err := strconv.ParseUint(name, 10, 16)
	if err != nil || number >= uint64(len(s.shares)) {
		return unix.ENOENT
	}
	root := s.shares[number].root
	s.watchDir(root, root.share.fd, ".")
	loc, err := s.locate(root)
	if err == nil {
		s.putEntry(root, loc.stat, uint64(watchedTTL/time.Second))
	}
	return err
}

// entryTTL returns for how many seconds the guest may cache a directory's entries.
func entryTTL(dir *node) uint64 {
	if dir.watch != 0 {
		return uint64(watchedTTL / time.Second)
	}
	return uint64(unwatchedTTL / time.Second)
}

// attributeTTL returns for how many seconds the guest may cache a node's attributes. A file is watched through its
// directory.
func attributeTTL(n *node) uint64 {
	if n.kind != unix.S_IFDIR && len(n.names) > 0 {
		return entryTTL(n.names[0].dir)
	}
	return entryTTL(n)
}

// putChild looks up a name in an open directory, and appends the entry for its node to the reply.
func (s *Server) putChild(parent openedDir, name string) error {
	st, guards, err := parent.statChild(name)
	if err != nil {
		return err
	}
	n, err := s.nodeFor(parent, name, st, guards.level)
	if err != nil {
		return err
	}
	if n.placeholder {
		loc, _ := s.locate(n) // This cannot fail for a placeholder.
		st = loc.stat
	} else if s.watchDir(n, parent.fd, name) {
		// The directory may have changed before the watch began.
		if again, err := statAt(parent.fd, name); err == nil && n.sameFile(again) {
			st = again
		}
	}
	s.putEntry(n, st, entryTTL(parent.dir))
	return nil
}

// putEntry appends a struct fuse_entry_out, and counts it as a lookup of the node.
func (s *Server) putEntry(n *node, st stat, seconds uint64) {
	n.lookups++
	s.out.u64(n.id, 0, seconds, attributeTTL(n), 0)
	s.putStat(n, st)
}

// inodeNumber returns the inode number that the guest sees. All shares are one device in the guest, so the share and
// the host's device are mixed into the upper half. The lower half is the host's, because git stores it in the index of
// a repository that is in a share.
func (n *node) inodeNumber() uint64 {
	if n.placeholder {
		return 1<<62 | n.id
	}
	// The multiplication hashes the device to 14 bits, which are zero for the device of the share's root.
	deviceHash := ((n.device ^ n.share.root.device) * 0x9e3779b1) & 0x3fff
	return n.inode ^ (uint64(n.share.number) << 54) ^ (deviceHash << 40)
}

// putStat appends a struct fuse_attr. Every file appears to belong to root, because commands run as root.
func (s *Server) putStat(n *node, st stat) {
	n.guestStamp = st.stamp()
	s.out.u64(n.inodeNumber(), uint64(st.size), uint64(st.blocks), uint64(st.atime.Sec), uint64(st.mtime.Sec), uint64(st.ctime.Sec))
	s.out.u32(uint32(st.atime.Nsec), uint32(st.mtime.Nsec), uint32(st.ctime.Nsec), st.mode, st.links, 0, 0, 0, 64<<10, 0)
}

// putAttributes appends a struct fuse_attr_out, unless err is set. It returns err.
func (s *Server) putAttributes(n *node, st stat, err error) error {
	if err == nil {
		s.out.u64(attributeTTL(n), 0)
		s.putStat(n, st)
	}
	return err
}

func (s *Server) getattr(n *node, _ *decoder) error {
	loc, err := s.locate(n)
	return s.putAttributes(n, loc.stat, err)
}

// allowedMode returns the bits of mode that the guest may set. It never allows setuid, and allows setgid and the
// sticky bit only on directories.
func allowedMode(mode, kind uint32) uint32 {
	if kind == unix.S_IFDIR {
		return mode & (unix.S_ISGID | unix.S_ISVTX | 0o777)
	}
	return mode & 0o777
}

// setattr handles FUSE_SETATTR. It ignores a change of owner, because all files belong to the user.
func (s *Server) setattr(n *node, args *decoder) error {
	// The arguments are a struct fuse_setattr_in. Its file handle, lock owner and ctime are skipped.
	which := args.u32()
	args.next(12)
	size := int64(args.u64())
	args.next(8)
	times := []unix.Timespec{{Sec: int64(args.u64())}, {Sec: int64(args.u64())}}
	args.next(8)
	times[0].Nsec, times[1].Nsec = int64(args.u32()), int64(args.u32())
	args.next(4)
	mode := args.u32()
	loc, err := s.locate(n)
	switch {
	case err != nil:
		return err
	case loc.level > unguarded:
		return unix.EROFS
	case args.short || (which&setMode != 0 && n.kind == unix.S_IFLNK):
		return unix.EINVAL
	}
	if which&(setMode|setSize|setAtime|setMtime) != 0 {
		s.markNodeChanged(n)
	}
	if which&setSize != 0 {
		fd, err := s.openToWrite(n, loc)
		if err == nil {
			err = unix.Ftruncate(fd, size)
		}
		if err != nil {
			return err
		}
	}
	if which&(setAtime|setMtime) != 0 {
		for i, bit := range []uint32{setAtime, setMtime} {
			if which&bit == 0 {
				times[i].Nsec = timeOmit
			} else if which&(bit<<nowShift) != 0 {
				times[i].Nsec = timeNow
			}
		}
		if err := loc.setTimes(times); err != nil {
			return err
		}
	}
	if which&setMode != 0 {
		if err := loc.chmod(allowedMode(mode, n.kind)); err != nil {
			return err
		}
	}
	st, err := loc.restat()
	s.downgradeIfExecutable(n, st.mode)
	return s.putAttributes(n, st, err)
}

func (loc location) setTimes(times []unix.Timespec) error {
	if loc.name == "" {
		return setTimesFD(loc.fd, times, loc.stat)
	}
	return unix.UtimesNanoAt(loc.fd, loc.name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *Server) access(n *node, args *decoder) error {
	wanted := args.u32()
	loc, err := s.locate(n)
	switch {
	case err != nil:
		return err
	case wanted&unix.W_OK != 0 && loc.level > unguarded:
		return unix.EROFS
	case wanted&unix.X_OK != 0 && n.kind != unix.S_IFDIR && loc.mode&0o111 == 0:
		return unix.EACCES
	}
	return nil
}

func (s *Server) readlink(n *node, _ *decoder) error {
	loc, err := s.locate(n)
	if err != nil {
		return err
	} else if n.kind != unix.S_IFLNK {
		return unix.EINVAL
	}
	target := make([]byte, maxPath)
	size, err := unix.Readlinkat(loc.fd, loc.name, target)
	s.out = append(s.out, target[:max(size, 0)]...)
	return err
}

func (s *Server) statfs(n *node, _ *decoder) error {
	var st unix.Statfs_t
	if n.share != nil {
		if err := unix.Fstatfs(n.share.fd, &st); err != nil {
			return err
		}
	}
	s.out.u64(st.Blocks, st.Bfree, st.Bavail, st.Files, st.Ffree)
	s.out.u32(uint32(st.Bsize), maxName, uint32(st.Bsize))
	s.out.zeros(28)
	return nil
}
