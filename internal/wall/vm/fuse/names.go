package fuse

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Flags of renameat2(2). The third, which makes a device, is refused.
const (
	renameNoReplace = 1
	renameExchange  = 2
)

// reach opens the directory of a name that the guest wants to change, and judges the name.
func (s *Server) reach(dir *node, text string) (p place, v verdict, exists bool, err error) {
	if dir == nil {
		return p, v, false, unix.ESTALE
	} else if err = checkName(text); err != nil {
		return p, v, false, err
	} else if p, err = s.enter(dir); err != nil {
		return p, v, false, err
	}
	_, v, missing := p.look(text)
	return p, v, missing == nil, nil
}

// make puts something new at a name, and gives the guest its node.
func (s *Server) make(dir *node, text string, kind uint32, do func(dir int) error) error {
	p, v, exists, err := s.reach(dir, text)
	if err != nil {
		return err
	} else if exists {
		return unix.EEXIST
	}
	// A pinned directory that the host has removed can be made again: the covers in it still hold.
	if err := v.mayChangeName(); err != nil && (kind != unix.S_IFDIR || v.level > unguarded) {
		return err
	}
	if err := p.asOwner(func() error { return do(p.fd) }); err != nil {
		return err
	}
	s.markOwn(name{dir, text})
	return s.putFound(p, text)
}

func (s *Server) create(dir *node, f *fields) error {
	const keepCache = 1 << 1
	flags, mode := f.u32(), permitted(f.u32(), unix.S_IFREG)
	f.take(8)
	text, fd, start := f.text(), -1, len(s.out)
	err := s.make(dir, text, unix.S_IFREG, func(dir int) (err error) {
		if fd, err = unix.Openat(dir, text, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode); err == nil {
			_ = unix.Fchmod(fd, mode) // some file systems have no modes
		}
		return err
	})
	if errors.Is(err, unix.EEXIST) && flags&flagExclusive == 0 {
		return unix.ESTALE // the host has made it: the guest looks again, and opens that
	}
	if fd >= 0 {
		answer := fields{rest: s.out[start:]} // empty after an error
		s.adopt(s.nodes[answer.u64()], fd)
	}
	s.out.u64(0, keepCache)
	return err
}

// adopt gives a new file to the node that the guest got for it.
func (s *Server) adopt(n *node, fd int) {
	st, err := statFD(fd)
	if err != nil || n == nil || n.empty || !n.is(st) {
		unix.Close(fd)
		return
	}
	n.made = time.Now()
	s.keep(n, fd, true)
	s.parkProgram(n, st.mode)
}

func (s *Server) mkdir(dir *node, f *fields) error {
	mode := permitted(f.u32(), unix.S_IFDIR)
	f.take(4)
	text := f.text()
	return s.make(dir, text, unix.S_IFDIR, func(dir int) error { return withMode(dir, text, mode, unix.Mkdirat(dir, text, mode)) })
}

// withMode undoes the host's umask on what has just been made: the guest has applied its own.
func withMode(dir int, name string, mode uint32, made error) error {
	if st, err := statAt(dir, name); made == nil && err == nil && st.mode&mode != mode {
		_ = chmodAt(dir, name, permitted(st.mode|mode, st.kind())) // some file systems have no modes
	}
	return made
}

// mknod makes a FIFO or a socket as a name alone. What passes through either stays in the guest.
func (s *Server) mknod(dir *node, f *fields) error {
	mode := f.u32()
	f.take(12)
	text, kind := f.text(), mode&unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return unix.EPERM
	}
	mode = permitted(mode, kind)
	return s.make(dir, text, kind, func(dir int) error { return withMode(dir, text, mode, makeNode(dir, text, kind, mode)) })
}

func (s *Server) symlink(dir *node, f *fields) error {
	text, target := f.text(), f.text()
	return s.make(dir, text, unix.S_IFLNK, func(dir int) error { return unix.Symlinkat(target, dir, text) })
}

func (s *Server) link(dir *node, f *fields) error {
	n, text := s.nodes[f.u64()], f.text()
	if n == nil {
		return unix.ESTALE
	} else if n.share != dir.share || n.empty {
		return unix.EXDEV
	}
	t, err := s.findByName(n)
	if err != nil {
		return err
	} else if t.level > unguarded {
		return unix.EXDEV // as across a mount, so that programs copy
	}
	return s.make(dir, text, n.kind, func(dir int) error { return unix.Linkat(t.fd, t.name, dir, text, 0) })
}

func (s *Server) remove(dir *node, text string, flags int) error {
	p, v, _, err := s.reach(dir, text)
	if err == nil {
		err = v.mayChangeName()
	}
	if err != nil {
		return err
	}
	gone := s.hold(name{dir, text})
	if err = p.asOwner(func() error { return unix.Unlinkat(p.fd, text, flags) }); err == nil {
		gone()
		s.markOwn(name{dir, text})
	}
	return err
}

func (s *Server) rename(fromDir, toDir *node, flags uint32, f *fields) error {
	if flags > renameExchange {
		return unix.EINVAL
	}
	ends := [2]name{{fromDir, f.text()}, {toDir, f.text()}}
	var places [2]place
	for i, at := range ends {
		p, v, _, err := s.reach(at.dir, at.text)
		if err == nil {
			err = v.mayChangeName()
		}
		if places[i] = p; err != nil {
			return err
		}
	}
	if fromDir.share != toDir.share {
		return unix.EXDEV
	}
	moved, other := fromDir.children[ends[0].text], toDir.children[ends[1].text]
	gone := func() {}
	if flags == 0 && moved != other {
		gone = s.hold(ends[1])
	}
	if err := places[0].asOwner(func() error {
		return places[1].asOwner(func() error { return renameAt(places[0].fd, ends[0].text, places[1].fd, ends[1].text, flags) })
	}); err != nil {
		return err
	}
	gone()
	for _, at := range ends {
		s.unset(at)
		s.markOwn(at)
	}
	s.moveTo(ends[1], moved)
	if flags == renameExchange {
		s.moveTo(ends[0], other)
	}
	return nil
}

func (s *Server) moveTo(at name, n *node) {
	if n == nil || n.holds(at.dir) {
		return
	}
	s.set(at, n)
	if t, err := s.find(n); err == nil && t.mtime.Nano() == n.told.modified {
		n.told = t.stamp() // the guest knows that a rename changes the ctime
	}
}
