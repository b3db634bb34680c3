package fuse

import "golang.org/x/sys/unix"

// handleRequest handles one message from the guest, and appends its reply, if it needs one, to s.out.
func (s *Server) handleRequest(request []byte) {
	args := &decoder{rest: request[4:]}
	op, unique, id := args.u32(), args.u64(), args.u64()
	args.next(16) // Skip the caller's ids, as every process in the guest acts as the user.
	switch op {
	case opAck:
		s.downgradeAll()
		select {
		case <-s.acks:
		default:
		}
		// Only the latest acknowledgement matters, so it replaces any that was not yet received.
		s.acks <- unique
	case opForget:
		s.forget(id, args.u64())
	case opBatchForget:
		args.next(8)
		for len(args.rest) > 0 {
			s.forget(args.u64(), args.u64())
		}
	default:
		start := s.out.begin(unique)
		if err := s.dispatch(op, s.nodes[id], args); err != nil {
			s.out = s.out[:start+replyHeader]
			s.out.end(start, -linuxErrno(err))
		} else {
			s.out.end(start, 0)
		}
		// A request without an id is one that the relay has already answered.
		if unique == 0 {
			s.out = s.out[:start]
		}
		s.evictIfCrowded()
	}
}

// dispatch carries out a request on the node n, and appends the body of its reply.
func (s *Server) dispatch(op uint32, n *node, args *decoder) error {
	var do func(*node, *decoder) error
	switch op {
	case opInit:
		return s.initialize(args)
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
		do = s.readdirplus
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
		do = func(dir *node, args *decoder) error { return s.remove(dir, args.cstring(), 0) }
	case opRmdir:
		do = func(dir *node, args *decoder) error { return s.remove(dir, args.cstring(), unix.AT_REMOVEDIR) }
	case opRename:
		do = func(dir *node, args *decoder) error { return s.rename(dir, s.nodes[args.u64()], 0, args) }
	case opRename2:
		do = func(dir *node, args *decoder) error {
			return s.rename(dir, s.nodes[args.u64()], uint32(args.u64()), args)
		}
	default:
		// After ENOSYS the kernel does not send the operation again. So opens, closes and locks are handled within the
		// guest, and there are no extended attributes.
		return unix.ENOSYS
	}
	if n == nil || !s.started {
		return unix.ESTALE
	}
	return do(n, args)
}

// initialize handles FUSE_INIT, which negotiates the protocol's version and features.
func (s *Server) initialize(args *decoder) error {
	const (
		asyncRead, bigWrites, checkContent, readdirPlus = 1 << 0, 1 << 5, 1 << 12, 1 << 13
		parallelLookups, dropsSetuid, maxPages          = 1 << 18, 1 << 19, 1 << 22
		cacheLinks, dropsSetuidToo                      = 1 << 23, 1 << 28

		wanted = asyncRead | bigWrites | checkContent | readdirPlus | parallelLookups | dropsSetuid | maxPages | cacheLinks | dropsSetuidToo

		background, congested = 64, 48
	)
	major, minor, readahead, offered := args.u32(), args.u32(), args.u32(), args.u32()
	if major != versionMajor || minor < versionMinor {
		return unix.ENOTSUP
	}
	s.started = true
	s.out.u32(versionMajor, versionMinor, readahead, offered&wanted, background|congested<<16, maxTransfer, 1, maxTransfer/4096)
	s.out.zeros(32)
	return nil
}
