package fuse

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

func (s *Server) read(n *node, args *decoder) error {
	args.next(8) // Skip the file handle, which this server does not use.
	offset, size := int64(args.u64()), int(args.u32())
	loc, err := s.locate(n)
	if err != nil || n.placeholder {
		return err
	}
	if size > maxTransfer {
		return unix.EINVAL
	}
	fd, err := s.open(n, loc, forReading)
	if err != nil {
		return err
	}
	s.out = slices.Grow(s.out, size)
	got, err := unix.Pread(fd, s.out[len(s.out):][:size], offset)
	s.out = s.out[:len(s.out)+max(got, 0)]
	return err
}

// openToWrite returns a writable descriptor for a file. It also clears the file's setuid and setgid bits, which the
// host's kernel would keep if paddock runs as root.
func (s *Server) openToWrite(n *node, loc location) (int, error) {
	fd, err := s.open(n, loc, forWriting)
	if err == nil && loc.mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		s.invalidations.inode(n)
		err = unix.Fchmod(fd, loc.mode&0o777)
	}
	return fd, err
}

// modifyContent opens a file for writing, and calls do with the descriptor and the file's current attributes. It keeps
// the guest's cache consistent with the result.
func (s *Server) modifyContent(n *node, do func(fd int, before stat) error) error {
	loc, err := s.locate(n)
	if err != nil {
		return err
	}
	fd, err := s.openToWrite(n, loc)
	if err != nil {
		return err
	}
	if loc.stamp() != n.guestStamp {
		s.invalidations.inode(n)
	}
	s.markNodeChanged(n)
	err = do(fd, loc.stat)
	if after, err := statFD(fd); err == nil {
		n.guestStamp = after.stamp()
	}
	s.downgradeIfExecutable(n, loc.mode)
	return err
}

func (s *Server) write(n *node, args *decoder) error {
	const fromMapping = 1 // This is FUSE_WRITE_CACHE.
	// The arguments are a struct fuse_write_in. Its file handle, lock owner and padding are skipped.
	args.next(8)
	offset, size, kind := int64(args.u64()), args.u32(), args.u32()
	args.next(8)
	flags := args.u32()
	args.next(4)
	data := args.next(uint64(size))
	if args.short {
		return unix.EINVAL
	}
	return s.modifyContent(n, func(fd int, before stat) error {
		appending := flags&flagAppend != 0 && kind&fromMapping == 0
		if appending && offset != before.size {
			// The host has changed the file's size too, so the guest's offset is out of date.
			offset = before.size
			s.invalidations.inode(n)
		}
		// The relay assumes that a write either completes or fails, so short writes are continued.
		for len(data) > 0 {
			written, err := unix.Pwrite(fd, data, offset)
			if err != nil || written == 0 {
				return cmp.Or(err, error(unix.ENOSPC))
			}
			data, offset = data[written:], offset+int64(written)
		}
		s.out.u32(size, 0)
		return nil
	})
}

// fallocate handles FUSE_FALLOCATE. It can only extend the file, because that is all that every host supports.
func (s *Server) fallocate(n *node, args *decoder) error {
	args.next(8) // Skip the file handle. The offset, the length and the mode follow.
	end := int64(args.u64() + args.u64())
	if args.u32() != 0 {
		return unix.ENOTSUP
	}
	return s.modifyContent(n, func(fd int, before stat) error {
		if end <= before.size {
			return nil
		}
		return unix.Ftruncate(fd, end)
	})
}

func (s *Server) fsync(n *node, _ *decoder) error {
	loc, err := s.locate(n)
	if err != nil || loc.level > unguarded {
		return err
	}
	var fd int
	if n.kind == unix.S_IFDIR {
		fd, err = s.openToList(n)
	} else {
		fd, err = s.open(n, loc, forReading)
	}
	if err != nil {
		return err
	}
	return unix.Fsync(fd)
}
