package fuse

import (
	"container/list"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// freshFor is how long the guest can go on writing a file that it has made, whatever happens to the name.
// That spares each of those writes a walk of the path.
const freshFor = 10 * time.Second

func (n *node) isFresh() bool {
	return n.file != nil && n.file.writable && time.Since(n.made) < freshFor
}

// parkAfter is how long a file can stay open for writing on the host.
const parkAfter = 200 * time.Millisecond

// A file is the descriptor that a node keeps, so that the guest can go on with what loses its name.
// The guest does not say what it opens or closes, so those that were used last are kept.
type file struct {
	fd       int
	writable bool
	// parked says that a writable file is open only for reading at present. Otherwise the host could not
	// run it, and a program that waits for it to be closed would go on waiting.
	parked bool
	in     *list.List
	at     *list.Element
}

// open returns a descriptor of a regular file that is good for the current request.
func (s *Server) open(n *node, t spot, write bool) (fd int, err error) {
	switch {
	case write && t.level > unguarded:
		return -1, unix.EROFS
	case n.kind != unix.S_IFREG:
		return -1, unix.EINVAL
	case n.isShare():
		return t.fd, nil
	case n.file != nil && (!write || n.file.writable && !n.file.parked):
		n.file.in.MoveToBack(n.file.at)
		return n.file.fd, nil
	}
	flags := unix.O_RDONLY
	if write {
		flags = unix.O_RDWR
	}
	open := func() (int, error) {
		if t.name == "" {
			return reopen(t.fd, flags)
		}
		return openAt(t.fd, t.name, flags, t.stat)
	}
	// The guest's root expects to pass, and a program may write a file that it has made read-only.
	if fd, err = open(); errors.Is(err, unix.EACCES) && t.level == unguarded && t.chmod(t.mode&0o777|0o600) == nil {
		fd, err = open()
		_ = t.chmod(t.mode & 0o777) // it has just worked
	}
	if err == nil {
		s.keep(n, fd, write)
	}
	return fd, err
}

func (s *Server) keep(n *node, fd int, writable bool) {
	in := &s.kept
	if n.file != nil {
		in = n.file.in
	}
	s.closeFile(n)
	s.enlist(n, &file{fd: fd, writable: writable}, in)
	if writable && s.parkAt.IsZero() {
		s.parkAt = time.Now().Add(parkAfter)
	}
}

func (s *Server) enlist(n *node, f *file, in *list.List) {
	n.file, f.in, f.at = f, in, in.PushBack(n)
	if in.Len() > maxOpen {
		s.closeFile(in.Front().Value.(*node))
	}
}

func (s *Server) closeFile(n *node) {
	if n.file != nil {
		s.retire(n)
		n.file.in.Remove(n.file.at)
		n.file = nil
	}
}

// retire has a node's descriptor closed at the end of the request, which may still be using it.
func (s *Server) retire(n *node) {
	if n.file.writable && !n.file.parked {
		s.changing(n)
	}
	s.retired = append(s.retired, n.file.fd)
}

func (s *Server) park(n *node) {
	if n.file == nil || !n.file.writable || n.file.parked {
		return
	}
	if fd, err := reopen(n.file.fd, unix.O_RDONLY); err == nil {
		s.retire(n)
		n.file.fd, n.file.parked = fd, true
	}
}

// parkProgram is for a file that has this mode now. The host may run it the moment that the guest has its answer.
func (s *Server) parkProgram(n *node, mode uint32) {
	if mode&0o111 != 0 {
		s.park(n)
	}
}

func (s *Server) parkAll() {
	for at := s.kept.Front(); at != nil; at = at.Next() {
		s.park(at.Value.(*node))
	}
	s.parkAt = time.Time{}
}

// hold opens a file that is about to lose a name, since a program in the guest may have it open.
// The result is to be called once the name is gone.
func (s *Server) hold(at name) (gone func()) {
	n := at.dir.children[at.text]
	if n == nil {
		return func() {}
	}
	if t, err := s.find(n); err == nil && n.kind == unix.S_IFREG && len(n.names) == 1 {
		last := t.links == 1 && t.level == unguarded
		// Without a descriptor, the guest finds the file stale.
		if _, err := s.open(n, t, last && !canReopen); err == nil && last && !n.file.writable {
			n.file.writable, n.file.parked = true, true
		}
	}
	return func() {
		if s.unset(at); len(n.names) > 0 {
			return
		}
		if s.disown(n); n.file != nil {
			n.file.in.Remove(n.file.at)
			s.enlist(n, n.file, &s.removed)
		}
	}
}
