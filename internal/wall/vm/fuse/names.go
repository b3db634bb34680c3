package fuse

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// These are the supported flags of renameat2(2). RENAME_WHITEOUT is refused, because it creates a device.
const (
	renameNoReplace = 1
	renameExchange  = 2
)

// openForChange opens the directory of a name that the guest wants to change. It also returns the name's guards, and
// whether the name exists.
func (s *Server) openForChange(dir *node, name string) (parent openedDir, guards guardState, exists bool, err error) {
	if dir == nil {
		return parent, guards, false, unix.ESTALE
	}
	if err = checkName(name); err != nil {
		return parent, guards, false, err
	}
	if parent, err = s.openDirNode(dir); err != nil {
		return parent, guards, false, err
	}
	_, guards, missing := parent.statChild(name)
	return parent, guards, missing == nil, nil
}

// createEntry checks that the guest may create a name, calls do with the open directory to create it, and appends the
// new node to the reply.
func (s *Server) createEntry(dir *node, name string, kind uint32, do func(dir int) error) error {
	parent, guards, exists, err := s.openForChange(dir, name)
	if err != nil {
		return err
	}
	if exists {
		return unix.EEXIST
	}
	// The guest may recreate a pinned directory that the host has removed, because the covers inside it still apply.
	unguardedDir := kind == unix.S_IFDIR && guards.level == unguarded
	if err := guards.checkNameChange(); err != nil && !unguardedDir {
		return err
	}
	if err := parent.asOwner(func() error { return do(parent.fd) }); err != nil {
		return err
	}
	s.markGuestChange(dirEntry{dir, name})
	return s.putChild(parent, name)
}

// create handles FUSE_CREATE.
func (s *Server) create(dir *node, args *decoder) error {
	const keepCache = 1 << 1
	flags, mode := args.u32(), allowedMode(args.u32(), unix.S_IFREG)
	args.next(8) // Skip the umask, which the guest has applied, and the padding.
	name := args.cstring()
	fd := -1
	start := len(s.out)
	err := s.createEntry(dir, name, unix.S_IFREG, func(dir int) (err error) {
		if fd, err = unix.Openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode); err == nil {
			_ = unix.Fchmod(fd, mode) // Some file systems have no modes.
		}
		return err
	})
	if errors.Is(err, unix.EEXIST) && flags&flagExclusive == 0 {
		return unix.ESTALE // The host has just created the file. ESTALE makes the guest look it up again and open it.
	}
	if fd >= 0 {
		answer := decoder{rest: s.out[start:]} // The reply starts with the new node's id. After an error it is empty.
		s.adoptFile(s.nodes[answer.u64()], fd)
	}
	s.out.u64(0, keepCache)
	return err
}

// adoptFile makes fd, the descriptor of a newly created file, the cached descriptor of its node. It closes fd if the
// node is not that file.
func (s *Server) adoptFile(n *node, fd int) {
	st, err := statFD(fd)
	if err != nil || n == nil || n.placeholder || !n.sameFile(st) {
		unix.Close(fd)
		return
	}
	n.created = time.Now()
	s.cacheFile(n, fd, forWriting)
	s.downgradeIfExecutable(n, st.mode)
}

func (s *Server) mkdir(dir *node, args *decoder) error {
	mode := allowedMode(args.u32(), unix.S_IFDIR)
	args.next(4) // Skip the umask.
	name := args.cstring()
	return s.createEntry(dir, name, unix.S_IFDIR, func(dir int) error { return undoUmask(dir, name, mode, unix.Mkdirat(dir, name, mode)) })
}

// undoUmask sets the bits of mode that the host's umask removed from a new file, because the guest has already applied
// its own umask. It returns createErr, the result of creating the file.
func undoUmask(dir int, name string, mode uint32, createErr error) error {
	if createErr != nil {
		return createErr
	}
	if st, err := statAt(dir, name); err == nil && st.mode&mode != mode {
		_ = chmodAt(dir, name, allowedMode(st.mode|mode, st.kind())) // Some file systems have no modes.
	}
	return nil
}

// mknod handles FUSE_MKNOD, and refuses devices. A FIFO or a socket is only a name on the host: the data that passes
// through it stays in the guest.
func (s *Server) mknod(dir *node, args *decoder) error {
	mode := args.u32()
	args.next(12) // Skip the device number, the umask and the padding.
	name, kind := args.cstring(), mode&unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return unix.EPERM
	}
	mode = allowedMode(mode, kind)
	return s.createEntry(dir, name, kind, func(dir int) error { return undoUmask(dir, name, mode, makeNode(dir, name, kind, mode)) })
}

func (s *Server) symlink(dir *node, args *decoder) error {
	name, target := args.cstring(), args.cstring()
	return s.createEntry(dir, name, unix.S_IFLNK, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

func (s *Server) link(dir *node, args *decoder) error {
	n, name := s.nodes[args.u64()], args.cstring()
	if n == nil {
		return unix.ESTALE
	}
	if n.share != dir.share || n.placeholder {
		return unix.EXDEV
	}
	loc, err := s.locateByName(n)
	if err != nil {
		return err
	}
	if loc.level > unguarded {
		return unix.EXDEV // This is the error for a link across mounts, so programs fall back to copying.
	}
	return s.createEntry(dir, name, n.kind, func(dir int) error { return unix.Linkat(loc.fd, loc.name, dir, name, 0) })
}

// remove handles FUSE_UNLINK and FUSE_RMDIR. The flags are those of unlinkat(2).
func (s *Server) remove(dir *node, name string, flags int) error {
	parent, guards, _, err := s.openForChange(dir, name)
	if err == nil {
		err = guards.checkNameChange()
	}
	if err != nil {
		return err
	}
	finishUnlink := s.prepareUnlink(dirEntry{dir, name})
	if err = parent.asOwner(func() error { return unix.Unlinkat(parent.fd, name, flags) }); err == nil {
		finishUnlink()
		s.markGuestChange(dirEntry{dir, name})
	}
	return err
}

// rename handles FUSE_RENAME and FUSE_RENAME2. The guest must be allowed to change both names.
func (s *Server) rename(fromDir, toDir *node, flags uint32, args *decoder) error {
	if flags > renameExchange {
		return unix.EINVAL
	}
	ends := [2]dirEntry{{fromDir, args.cstring()}, {toDir, args.cstring()}}
	var dirs [2]openedDir
	for i, at := range ends {
		parent, guards, _, err := s.openForChange(at.dir, at.name)
		if err == nil {
			err = guards.checkNameChange()
		}
		if err != nil {
			return err
		}
		dirs[i] = parent
	}
	if fromDir.share != toDir.share {
		return unix.EXDEV
	}
	moved, other := fromDir.children[ends[0].name], toDir.children[ends[1].name]
	finishUnlink := func() {}
	if flags == 0 && moved != other {
		finishUnlink = s.prepareUnlink(ends[1])
	}
	err := dirs[0].asOwner(func() error {
		return dirs[1].asOwner(func() error { return renameAt(dirs[0].fd, ends[0].name, dirs[1].fd, ends[1].name, flags) })
	})
	if err != nil {
		return err
	}
	finishUnlink()
	for _, at := range ends {
		s.unsetEntry(at)
		s.markGuestChange(at)
	}
	s.moveTo(ends[1], moved)
	if flags == renameExchange {
		s.moveTo(ends[0], other)
	}
	return nil
}

// moveTo records that the guest has renamed the node n to the given entry.
func (s *Server) moveTo(at dirEntry, n *node) {
	if n == nil || n.isAncestorOf(at.dir) {
		return
	}
	s.setEntry(at, n)
	if loc, err := s.locate(n); err == nil && loc.mtime.Nano() == n.guestStamp.modified {
		n.guestStamp = loc.stamp() // The guest knows that a rename changes the ctime, so that needs no invalidation.
	}
}
