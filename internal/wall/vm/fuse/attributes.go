package fuse

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

func (s *Server) lookup(dir *node, f *fields) error {
	text := f.text()
	if err := checkName(text); err != nil {
		return err
	}
	if dir.share == nil {
		return s.lookupShare(text)
	} else if dir.empty {
		return unix.ENOENT
	}
	p, err := s.enter(dir)
	if err != nil {
		return err
	}
	if err = s.putFound(p, text); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if dir.watch != 0 {
		s.set(name{dir, text}, nil)
	}
	s.out.u64(0, 0, trust(dir))
	s.out.zeros(entrySize - 24)
	return nil
}

func (s *Server) lookupShare(text string) error {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number >= uint64(len(s.shares)) {
		return unix.ENOENT
	}
	root := s.shares[number].root
	s.watchDir(root, root.share.fd, ".")
	t, err := s.find(root)
	if err == nil {
		s.putEntry(root, t.stat, uint64(watchedFor/time.Second))
	}
	return err
}

// trust returns for how many seconds the guest may trust what it is told of a directory's entries.
func trust(dir *node) uint64 {
	if dir.watch != 0 {
		return uint64(watchedFor / time.Second)
	}
	return uint64(unwatchedFor / time.Second)
}

// trustAttributes is trust for a node's own attributes.
func trustAttributes(n *node) uint64 {
	if n.kind != unix.S_IFDIR && len(n.names) > 0 {
		return trust(n.names[0].dir)
	}
	return trust(n)
}

// putFound gives the guest the node for what is at a name.
func (s *Server) putFound(p place, text string) error {
	st, v, err := p.look(text)
	if err != nil {
		return err
	}
	n, err := s.bind(p, text, st, v.level)
	if err != nil {
		return err
	}
	if n.empty {
		t, _ := s.find(n) // it cannot fail for these
		st = t.stat
	} else if s.watchDir(n, p.fd, text) {
		if again, err := statAt(p.fd, text); err == nil && n.is(again) { // it may have changed before the watch began
			st = again
		}
	}
	s.putEntry(n, st, trust(p.dir))
	return nil
}

func (s *Server) putEntry(n *node, st stat, seconds uint64) {
	n.lookups++
	s.out.u64(n.id, 0, seconds, trustAttributes(n), 0)
	s.putStat(n, st)
}

// number is the inode number for the guest, which sees all shares as one device.
// Its lower half is the host's, because git keeps that in the index.
func (n *node) number() uint64 {
	if n.empty {
		return 1<<62 | n.id
	}
	return n.inode ^ uint64(n.share.number)<<54 ^ (n.device^n.share.root.device)*0x9e3779b1&0x3fff<<40
}

// putStat shows every file as root's, whom commands run as.
func (s *Server) putStat(n *node, st stat) {
	n.told = st.stamp()
	s.out.u64(n.number(), uint64(st.size), uint64(st.blocks), uint64(st.atime.Sec), uint64(st.mtime.Sec), uint64(st.ctime.Sec))
	s.out.u32(uint32(st.atime.Nsec), uint32(st.mtime.Nsec), uint32(st.ctime.Nsec), st.mode, st.links, 0, 0, 0, 64<<10, 0)
}

func (s *Server) putAttributes(n *node, st stat, err error) error {
	if err == nil {
		s.out.u64(trustAttributes(n), 0)
		s.putStat(n, st)
	}
	return err
}

func (s *Server) getattr(n *node, _ *fields) error {
	t, err := s.find(n)
	return s.putAttributes(n, t.stat, err)
}

// permitted is the part of a mode that the guest may give.
func permitted(mode, kind uint32) uint32 {
	if kind == unix.S_IFDIR {
		return mode & (unix.S_ISGID | unix.S_ISVTX | 0o777)
	}
	return mode & 0o777
}

// setattr passes over a new owner: all files are the user's.
func (s *Server) setattr(n *node, f *fields) error {
	which := f.u32()
	f.take(12)
	size := int64(f.u64())
	f.take(8)
	times := []unix.Timespec{{Sec: int64(f.u64())}, {Sec: int64(f.u64())}}
	f.take(8)
	times[0].Nsec, times[1].Nsec = int64(f.u32()), int64(f.u32())
	f.take(4)
	mode := f.u32()
	t, err := s.find(n)
	switch {
	case err != nil:
		return err
	case t.level > unguarded:
		return unix.EROFS
	case f.short || which&setMode != 0 && n.kind == unix.S_IFLNK:
		return unix.EINVAL
	}
	if which&(setMode|setSize|setAtime|setMtime) != 0 {
		s.changing(n)
	}
	if which&setSize != 0 {
		fd, err := s.openToWrite(n, t)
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
				times[i].Nsec = timeKept
			} else if which&(bit<<nowShift) != 0 {
				times[i].Nsec = timeNow
			}
		}
		if err := t.setTimes(times); err != nil {
			return err
		}
	}
	if which&setMode != 0 {
		if err := t.chmod(permitted(mode, n.kind)); err != nil {
			return err
		}
	}
	st, err := t.restat()
	s.parkProgram(n, st.mode)
	return s.putAttributes(n, st, err)
}

func (t spot) setTimes(times []unix.Timespec) error {
	if t.name == "" {
		return setTimesFD(t.fd, times, t.stat)
	}
	return unix.UtimesNanoAt(t.fd, t.name, times, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *Server) access(n *node, f *fields) error {
	wanted := f.u32()
	t, err := s.find(n)
	switch {
	case err != nil:
		return err
	case wanted&unix.W_OK != 0 && t.level > unguarded:
		return unix.EROFS
	case wanted&unix.X_OK != 0 && n.kind != unix.S_IFDIR && t.mode&0o111 == 0:
		return unix.EACCES
	}
	return nil
}

func (s *Server) readlink(n *node, _ *fields) error {
	t, err := s.find(n)
	if err != nil {
		return err
	} else if n.kind != unix.S_IFLNK {
		return unix.EINVAL
	}
	target := make([]byte, maxPath)
	size, err := unix.Readlinkat(t.fd, t.name, target)
	s.out = append(s.out, target[:max(size, 0)]...)
	return err
}

func (s *Server) statfs(n *node, _ *fields) error {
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
