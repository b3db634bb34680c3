package fuse

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// An openedDir is a directory that is open for the current request, together with its guards: the rules
// that make a path read-only or hide it.
type openedDir struct {
	dir *node
	fd  int
	// path is relative to the share, and is either empty or ends with a slash.
	path string
	guardState
}

// openDirNode opens a directory by walking its path from the root of its share, and works out its guards. It returns
// ESTALE if the path is masked, or no longer leads to this directory.
func (s *Server) openDirNode(dir *node) (openedDir, error) {
	if dir.kind != unix.S_IFDIR {
		return openedDir{}, unix.ENOTDIR
	}
	if dir.placeholder {
		return openedDir{}, unix.EROFS
	}
	// ancestors runs from dir itself up to the share's root, which is left out. A directory has only one name.
	var ancestors []*node
	for n, size := dir, 0; !n.isShareRoot(); n = n.names[0].dir {
		if len(n.names) == 0 {
			return openedDir{}, unix.ESTALE
		}
		size += len(n.names[0].name) + 1
		if size > maxPath {
			return openedDir{}, unix.ENAMETOOLONG
		}
		ancestors = append(ancestors, n)
	}
	sh := dir.share
	opened := openedDir{dir, sh.fd, "", sh.rootGuards()}
	for _, n := range slices.Backward(ancestors) {
		opened.guardState = sh.childGuards(opened.guardState, opened.path, n.names[0].name)
		opened.level = max(opened.level, sh.covered[n.identity])
		opened.path += n.names[0].name + "/"
	}
	if opened.level == masked {
		return openedDir{}, unix.ESTALE
	}
	if len(ancestors) == 0 {
		return opened, nil
	}
	var err error
	if opened.fd, err = openDir(sh.fd, opened.path); err != nil {
		return openedDir{}, staleIfGone(err)
	}
	s.requestFDs = append(s.requestFDs, opened.fd)
	if st, err := statFD(opened.fd); err != nil || !dir.sameFile(st) {
		return openedDir{}, unix.ESTALE
	}
	return opened, nil
}

// staleIfGone turns the errors of a path that has changed into ESTALE, which makes the guest look the path up again.
func staleIfGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return unix.ESTALE
	}
	return err
}

// statChild returns the attributes and the guards of a name in the directory. The guards are valid even if the name
// does not exist.
func (opened openedDir) statChild(name string) (stat, guardState, error) {
	st, err := statAt(opened.fd, name)
	guards := opened.dir.share.childGuards(opened.guardState, opened.path, name)
	guards.level = max(guards.level, opened.dir.share.covered[st.identity])
	return st, guards, err
}

// A location says how to reach a node's file: by name in the open directory fd or, if name is empty, through fd
// itself.
type location struct {
	fd   int
	name string
	stat
	level guardLevel
}

func (loc location) restat() (stat, error) {
	if loc.name == "" {
		return statFD(loc.fd)
	}
	return statAt(loc.fd, loc.name)
}

// locate returns the current location of a node. Its level is the strongest guard on any of the node's names.
func (s *Server) locate(n *node) (loc location, err error) {
	switch {
	case n.placeholder:
		return location{fd: -1, stat: stat{mode: n.kind | placeholderMode(n), links: 1}, level: masked}, nil
	case n.isShareRoot():
		loc = location{fd: n.share.fd, level: n.share.rules.level}
	case n.isRecentlyCreated():
		loc = location{fd: n.file.fd}
	default:
		loc, err = s.locateByName(n)
		if !errors.Is(err, unix.ESTALE) || n.file == nil || loc.level == masked {
			return loc, err
		}
		// The file has lost its name, but is still open. If it has another name, that name may be guarded, so the file
		// is treated as read-only.
		loc = location{fd: n.file.fd}
		loc.stat, err = loc.restat()
		if loc.links > 0 || !n.file.writable {
			loc.level = protected
		}
		return loc, err
	}
	loc.stat, err = loc.restat()
	return loc, err
}

// placeholderMode returns the permissions that a placeholder shows.
func placeholderMode(n *node) uint32 {
	if n.kind == unix.S_IFDIR {
		return 0o755
	}
	return 0o644
}

// locateByName locates a node through its known names, newest first, without using its cached descriptor.
func (s *Server) locateByName(n *node) (location, error) {
	// A guard on the file itself applies under every name, so it is enough to check a few of the names.
	const maxNamesChecked = 8
	loc := location{level: n.share.covered[n.identity]}
	failure := error(unix.ESTALE)
	seen := 0
	for _, at := range slices.Backward(n.names) {
		before := len(s.requestFDs)
		opened, err := s.openDirNode(at.dir)
		var st stat
		var guards guardState
		if err == nil {
			st, guards, err = opened.statChild(at.name)
		}
		if err == nil && n.sameFile(st) {
			loc, failure = location{opened.fd, at.name, st, max(loc.level, guards.level)}, nil
			seen++
			if seen == maxNamesChecked {
				break
			}
			continue
		}
		// An error matters only while no name has led to the file.
		if err != nil && failure != nil {
			failure = staleIfGone(err)
		}
		s.closeRequestFDs(before)
	}
	if loc.level == masked {
		return location{level: masked}, unix.ESTALE
	}
	return loc, failure
}

// openAt opens a name in dir, and fails with ESTALE unless it is still the file that want describes. It neither
// follows a symlink nor blocks on a FIFO.
func openAt(dir int, name string, flags int, want stat) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, staleIfGone(err)
	}
	if st, err := statFD(fd); err != nil || st.stable() != want.stable() || st.kind() != want.kind() {
		unix.Close(fd)
		return -1, unix.ESTALE
	}
	return fd, nil
}

// asOwner calls do, which changes the directory. If the directory's mode forbids that, asOwner makes it writable for a
// moment and tries again, because root in the guest expects to ignore permissions.
func (opened openedDir) asOwner(do func() error) error {
	err := do()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	if st, failed := statFD(opened.fd); failed == nil && chmodFD(opened.fd, st.mode&0o7777|0o700) == nil {
		err = do()
		_ = chmodFD(opened.fd, st.mode&0o7777) // The same call has just succeeded.
	}
	return err
}

func (loc location) chmod(mode uint32) error {
	if loc.name == "" {
		return unix.Fchmod(loc.fd, mode)
	}
	return chmodAt(loc.fd, loc.name, mode)
}
