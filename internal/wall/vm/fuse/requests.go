package fuse

import "golang.org/x/sys/unix"

func (s *Server) answer(request []byte) {
	f := &fields{rest: request[4:]}
	op, unique, id := f.u32(), f.u64(), f.u64()
	f.take(16) // who asks: all in the guest are the user
	switch op {
	case opAck:
		s.parkAll()
		select {
		case <-s.acks:
		default:
		}
		s.acks <- unique
	case opForget:
		s.forget(id, f.u64())
	case opBatchForget:
		for f.take(8); len(f.rest) > 0; {
			s.forget(f.u64(), f.u64())
		}
	default:
		start := s.out.begin(unique)
		if err := s.perform(op, s.nodes[id], f); err != nil {
			s.out = s.out[:start+replyHeader]
			s.out.end(start, -linuxErrno(err))
		} else {
			s.out.end(start, 0)
		}
		if unique == 0 { // the relay has answered it already
			s.out = s.out[:start]
		}
		s.tidy()
	}
}

// perform does a request, and appends the body of its reply.
func (s *Server) perform(op uint32, n *node, f *fields) error {
	var do func(*node, *fields) error
	switch op {
	case opInit:
		return s.start(f)
	case opRelease:
		return nil
	case opLookup:
		do = s.lookup
	case opGetattr:
		do = s.getattr
	case opSetattr:
		do = s.setattr
	case opAccess:
		do = s.access
	case opReadlink:
		do = s.readlink
	case opStatfs:
		do = s.statfs
	case opReaddirplus:
		do = s.list
	case opRead:
		do = s.read
	case opWrite:
		do = s.write
	case opFsync, opFsyncdir:
		do = s.fsync
	case opFallocate:
		do = s.fallocate
	case opCreate:
		do = s.create
	case opMknod:
		do = s.mknod
	case opMkdir:
		do = s.mkdir
	case opSymlink:
		do = s.symlink
	case opLink:
		do = s.link
	case opUnlink:
		do = func(dir *node, f *fields) error { return s.remove(dir, f.text(), 0) }
	case opRmdir:
		do = func(dir *node, f *fields) error { return s.remove(dir, f.text(), unix.AT_REMOVEDIR) }
	case opRename:
		do = func(dir *node, f *fields) error { return s.rename(dir, s.nodes[f.u64()], 0, f) }
	case opRename2:
		do = func(dir *node, f *fields) error { return s.rename(dir, s.nodes[f.u64()], uint32(f.u64()), f) }
	default:
		// The kernel does not ask again. So open, close and locks stay in the guest, and there are no extended attributes.
		return unix.ENOSYS
	}
	if n == nil || !s.started {
		return unix.ESTALE
	}
	return do(n, f)
}

func (s *Server) start(f *fields) error {
	const (
		asyncRead, bigWrites, checkContent, readdirPlus = 1 << 0, 1 << 5, 1 << 12, 1 << 13
		parallelLookups, dropsSetuid, maxPages          = 1 << 18, 1 << 19, 1 << 22
		cacheLinks, dropsSetuidToo                      = 1 << 23, 1 << 28

		wanted = asyncRead | bigWrites | checkContent | readdirPlus | parallelLookups | dropsSetuid | maxPages | cacheLinks | dropsSetuidToo

		background, congested = 64, 48
	)
	major, minor, readahead, offered := f.u32(), f.u32(), f.u32(), f.u32()
	if major != versionMajor || minor < versionMinor {
		return unix.ENOTSUP
	}
	s.started = true
	s.out.u32(versionMajor, versionMinor, readahead, offered&wanted, background|congested<<16, maxTransfer, 1, maxTransfer/4096)
	s.out.zeros(32)
	return nil
}
