package fuse

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

func (s *Server) read(n *node, f *fields) error {
	f.take(8)
	offset, size := int64(f.u64()), int(f.u32())
	t, err := s.find(n)
	if err != nil || n.empty {
		return err
	} else if size > maxTransfer {
		return unix.EINVAL
	}
	fd, err := s.open(n, t, false)
	if err != nil {
		return err
	}
	s.out = slices.Grow(s.out, size)
	got, err := unix.Pread(fd, s.out[len(s.out):][:size], offset)
	s.out = s.out[:len(s.out)+max(got, 0)]
	return err
}

// openToWrite also takes the setuid bits off the file, which the host's kernel would leave to root.
func (s *Server) openToWrite(n *node, t spot) (int, error) {
	fd, err := s.open(n, t, true)
	if err == nil && t.mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		s.notices.inode(n)
		err = unix.Fchmod(fd, t.mode&0o777)
	}
	return fd, err
}

// alter changes a file's content.
func (s *Server) alter(n *node, do func(fd int, before stat) error) error {
	t, err := s.find(n)
	if err != nil {
		return err
	}
	fd, err := s.openToWrite(n, t)
	if err != nil {
		return err
	}
	if t.stamp() != n.told {
		s.notices.inode(n)
	}
	s.changing(n)
	err = do(fd, t.stat)
	if after, err := statFD(fd); err == nil {
		n.told = after.stamp()
	}
	s.parkProgram(n, t.mode)
	return err
}

func (s *Server) write(n *node, f *fields) error {
	const fromMapping = 1
	f.take(8)
	offset, size, kind := int64(f.u64()), f.u32(), f.u32()
	f.take(8)
	flags := f.u32()
	f.take(4)
	data := f.take(uint64(size))
	if f.short {
		return unix.EINVAL
	}
	return s.alter(n, func(fd int, before stat) error {
		if flags&flagAppend != 0 && kind&fromMapping == 0 && offset != before.size { // the host appends too
			offset = before.size
			s.notices.inode(n)
		}
		for len(data) > 0 { // the relay counts on all or an error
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

// fallocate only lengthens the file, which is all that every host can do.
func (s *Server) fallocate(n *node, f *fields) error {
	f.take(8)
	end := int64(f.u64() + f.u64())
	if f.u32() != 0 {
		return unix.ENOTSUP
	}
	return s.alter(n, func(fd int, before stat) error {
		if end <= before.size {
			return nil
		}
		return unix.Ftruncate(fd, end)
	})
}

func (s *Server) fsync(n *node, _ *fields) error {
	t, err := s.find(n)
	if err != nil || t.level > unguarded {
		return err
	}
	var fd int
	if n.kind == unix.S_IFDIR {
		fd, err = s.openToList(n)
	} else {
		fd, err = s.open(n, t, false)
	}
	if err != nil {
		return err
	}
	return unix.Fsync(fd)
}
