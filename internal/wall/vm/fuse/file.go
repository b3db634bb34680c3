package fuse

import (
	"container/list"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// recentlyCreatedFor is how long the guest can keep writing to a file that it has created, whatever happens to the
// file's name. This saves a walk of the path for each of those writes.
const recentlyCreatedFor = 10 * time.Second

func (n *node) isRecentlyCreated() bool {
	return n.file != nil && n.file.writable && time.Since(n.created) < recentlyCreatedFor
}

// downgradeAfter is how long a descriptor on the host may stay open for writing.
const downgradeAfter = 200 * time.Millisecond

// A cachedFile is a descriptor that a node keeps open, so that the guest can go on using a file that loses its name.
// The guest does not report what it opens or closes, so the most recently used descriptors are kept.
type cachedFile struct {
	fd       int
	writable bool
	// downgraded is true if the guest may write to the file, but fd is read-only at present. While a file is open for
	// writing, the host cannot execute it, and a program that waits for it to be closed keeps waiting.
	downgraded bool
	// lru is the list that the node is in, and element is its position there.
	lru     *list.List
	element *list.Element
}

// These constants name the values of the write parameter of open, and of the writable parameter of cacheFile.
const (
	forReading = false
	forWriting = true
)

// open returns a descriptor for a regular file. The descriptor is valid until the end of the current request, and the
// caller must not close it.
func (s *Server) open(n *node, loc location, write bool) (fd int, err error) {
	switch {
	case write && loc.level > unguarded:
		return -1, unix.EROFS
	case n.kind != unix.S_IFREG:
		return -1, unix.EINVAL
	case n.isShareRoot():
		return loc.fd, nil
	case n.file != nil && (!write || (n.file.writable && !n.file.downgraded)):
		n.file.lru.MoveToBack(n.file.element)
		return n.file.fd, nil
	}
	flags := unix.O_RDONLY
	if write {
		flags = unix.O_RDWR
	}
	open := func() (int, error) {
		if loc.name == "" {
			return reopen(loc.fd, flags)
		}
		return openAt(loc.fd, loc.name, flags, loc.stat)
	}
	fd, err = open()
	// Root in the guest expects to ignore permissions, and a program may write to a file that it has made read-only. So
	// the mode is widened for a moment.
	if errors.Is(err, unix.EACCES) && loc.level == unguarded && loc.chmod(loc.mode&0o777|0o600) == nil {
		fd, err = open()
		_ = loc.chmod(loc.mode & 0o777) // The same call has just succeeded.
	}
	if err == nil {
		s.cacheFile(n, fd, write)
	}
	return fd, err
}

// cacheFile makes fd the node's cached descriptor, in place of any earlier one.
func (s *Server) cacheFile(n *node, fd int, writable bool) {
	lru := &s.openFiles
	if n.file != nil {
		lru = n.file.lru
	}
	s.closeFile(n)
	s.pushFile(n, &cachedFile{fd: fd, writable: writable}, lru)
	if writable && s.downgradeAt.IsZero() {
		s.downgradeAt = time.Now().Add(downgradeAfter)
	}
}

// pushFile attaches file to a node, and adds the node to the end of a list. If the list is full, it evicts the
// least recently used descriptor.
func (s *Server) pushFile(n *node, file *cachedFile, lru *list.List) {
	n.file = file
	file.lru, file.element = lru, lru.PushBack(n)
	if lru.Len() > maxOpen {
		s.closeFile(lru.Front().Value.(*node))
	}
}

func (s *Server) closeFile(n *node) {
	if n.file != nil {
		s.closeAfterRequest(n)
		n.file.lru.Remove(n.file.element)
		n.file = nil
	}
}

// closeAfterRequest schedules a node's descriptor to be closed at the end of the current request, which may still be
// using it.
func (s *Server) closeAfterRequest(n *node) {
	if n.file.writable && !n.file.downgraded {
		s.markNodeChanged(n)
	}
	s.retiredFDs = append(s.retiredFDs, n.file.fd)
}

// downgrade replaces a node's writable descriptor with a read-only one.
func (s *Server) downgrade(n *node) {
	if n.file == nil || !n.file.writable || n.file.downgraded {
		return
	}
	if fd, err := reopen(n.file.fd, unix.O_RDONLY); err == nil {
		s.closeAfterRequest(n)
		n.file.fd, n.file.downgraded = fd, true
	}
}

// downgradeIfExecutable downgrades at once if mode is executable, because the host may run the file as soon as the
// guest has its reply.
func (s *Server) downgradeIfExecutable(n *node, mode uint32) {
	if mode&0o111 != 0 {
		s.downgrade(n)
	}
}

func (s *Server) downgradeAll() {
	for at := s.openFiles.Front(); at != nil; at = at.Next() {
		s.downgrade(at.Value.(*node))
	}
	s.downgradeAt = time.Time{}
}

// prepareUnlink opens a file that is about to lose a name, because a program in the guest may still have it open. Call
// the returned function once the name is gone.
func (s *Server) prepareUnlink(at dirEntry) (finishUnlink func()) {
	n := at.dir.children[at.name]
	if n == nil {
		return func() {}
	}
	if loc, err := s.locate(n); err == nil && n.kind == unix.S_IFREG && len(n.names) == 1 {
		last := loc.links == 1 && loc.level == unguarded
		// If the open fails, the guest later gets ESTALE for the file.
		write := last && !canReopen
		if _, err := s.open(n, loc, write); err == nil && last && !n.file.writable {
			n.file.writable, n.file.downgraded = true, true
		}
	}
	return func() {
		s.unsetEntry(at)
		if len(n.names) > 0 {
			return
		}
		s.detach(n)
		if n.file != nil {
			n.file.lru.Remove(n.file.element)
			s.pushFile(n, n.file, &s.unlinkedFiles)
		}
	}
}
