package fileserver

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// freshFor is how long the guest can go on writing a file that it has made, whatever happens to the name.
// A new file can be covered or quarantined within a millisecond, and would otherwise be left empty.
const freshFor = 10 * time.Second

func (n *node) isFresh() bool {
	return n.file != nil && n.file.writable && time.Since(n.made) < freshFor
}

// A place is a directory that is open for the current request.
type place struct {
	dir  *node
	fd   int
	path string
	verdict
}

// enter opens a directory by its path.
func (s *Server) enter(dir *node) (place, error) {
	if dir.kind != unix.S_IFDIR {
		return place{}, unix.ENOTDIR
	} else if dir.empty {
		return place{}, unix.EROFS
	}
	var line []*node
	for n, size := dir, 0; !n.isShare(); n = n.names[0].dir {
		if len(n.names) == 0 {
			return place{}, unix.ESTALE
		} else if size += len(n.names[0].text) + 1; size > maxPath {
			return place{}, unix.ENAMETOOLONG
		}
		line = append(line, n)
	}
	sh := dir.share
	p := place{dir, sh.fd, "", sh.top()}
	for _, n := range slices.Backward(line) {
		p.verdict = sh.judge(p.verdict, p.path, n.names[0].text)
		p.level = max(p.level, sh.covered[n.identity])
		p.path += n.names[0].text + "/"
	}
	if p.level == masked {
		return place{}, unix.ESTALE
	} else if len(line) == 0 {
		return p, nil
	}
	var err error
	if p.fd, err = openDir(sh.fd, p.path); err != nil {
		return place{}, staleIfGone(err)
	}
	s.borrowed = append(s.borrowed, p.fd)
	if st, err := statFD(p.fd); err != nil || !dir.is(st) {
		return place{}, unix.ESTALE
	}
	return p, nil
}

// staleIfGone has the guest look the path up again.
func staleIfGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return unix.ESTALE
	}
	return err
}

// look returns what is at a name, and the verdict on it, which holds even if there is nothing.
func (p place) look(text string) (stat, verdict, error) {
	st, err := statAt(p.fd, text)
	v := p.dir.share.judge(p.verdict, p.path, text)
	v.level = max(v.level, p.dir.share.covered[st.identity])
	return st, v, err
}

// A spot is a node's file: a name in an open directory, or else a descriptor.
type spot struct {
	fd   int
	name string
	stat
	level level
}

func (t spot) restat() (stat, error) {
	if t.name == "" {
		return statFD(t.fd)
	}
	return statAt(t.fd, t.name)
}

// find returns where a node is now, under the strongest guard of all its names.
func (s *Server) find(n *node) (t spot, err error) {
	switch {
	case n.empty:
		return spot{fd: -1, stat: stat{mode: n.kind | emptyMode(n), links: 1}, level: masked}, nil
	case n.isShare():
		t = spot{fd: n.share.fd, level: n.share.rules.level}
	case n.isFresh():
		t = spot{fd: n.file.fd}
	default:
		if t, err = s.findByName(n); !errors.Is(err, unix.ESTALE) || n.file == nil || t.level == masked {
			return t, err
		}
		// The file is open, and has lost its name. If it has another, that one may be guarded.
		t = spot{fd: n.file.fd}
		if t.stat, err = t.restat(); t.links > 0 || !n.file.writable {
			t.level = protected
		}
		return t, err
	}
	t.stat, err = t.restat()
	return t, err
}

func emptyMode(n *node) uint32 {
	if n.kind == unix.S_IFDIR {
		return 0o755
	}
	return 0o644
}

func (s *Server) findByName(n *node) (spot, error) {
	// A guard that is on the file itself holds under every name, so a few are enough to look at.
	const enough = 8
	t, failure, seen := spot{level: n.share.covered[n.identity]}, error(unix.ESTALE), 0
	for _, at := range slices.Backward(n.names) {
		before := len(s.borrowed)
		p, err := s.enter(at.dir)
		var st stat
		var v verdict
		if err == nil {
			st, v, err = p.look(at.text)
		}
		if err == nil && n.is(st) {
			t, failure = spot{p.fd, at.text, st, max(t.level, v.level)}, nil
			if seen++; seen == enough {
				break
			}
			continue
		} else if err != nil && failure != nil {
			failure = staleIfGone(err)
		}
		s.giveBack(before)
	}
	if t.level == masked {
		return spot{level: masked}, unix.ESTALE
	}
	return t, failure
}

// open returns a descriptor of a regular file that is good for the current request.
func (s *Server) open(n *node, t spot, write bool) (int, error) {
	switch {
	case write && t.level > unguarded:
		return -1, unix.EROFS
	case n.kind != unix.S_IFREG:
		return -1, unix.EINVAL
	case n.file != nil && (n.file.writable || !write):
		n.file.in.MoveToBack(n.file.at)
		return n.file.fd, nil
	case t.name == "":
		return t.fd, nil
	}
	flags := unix.O_RDONLY
	if write {
		flags = unix.O_RDWR
	}
	fd, err := openAt(t.fd, t.name, flags, t.stat)
	// The guest's root expects to pass, and a program may write a file that it has made read-only.
	if errors.Is(err, unix.EACCES) && t.level == unguarded && t.chmod(t.mode&0o777|0o600) == nil {
		fd, err = openAt(t.fd, t.name, flags, t.stat)
		_ = t.chmod(t.mode & 0o777) // it has just worked
	}
	if err == nil {
		s.keep(n, fd, write, t.mode)
	}
	return fd, err
}

// openAt opens a file that has been looked at, and no other. It neither follows a link nor waits on a FIFO.
func openAt(dir int, name string, flags int, want stat) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, staleIfGone(err)
	}
	if st, err := statFD(fd); err != nil || st.lasting() != want.lasting() || st.kind() != want.kind() {
		unix.Close(fd)
		return -1, unix.ESTALE
	}
	return fd, nil
}

// keep holds on to a descriptor, so that the guest can go on with a file that the host removes.
func (s *Server) keep(n *node, fd int, writable bool, mode uint32) {
	if writable && mode&0o111 != 0 { // the host could not run it while it is open
		s.borrowed = append(s.borrowed, fd)
		return
	}
	s.closeFile(n)
	s.enlist(n, &file{fd: fd, writable: writable}, &s.kept)
}

func (s *Server) enlist(n *node, f *file, in *list.List) {
	n.file, f.in, f.at = f, in, in.PushBack(n)
	if in.Len() > maxOpen {
		s.closeFile(in.Front().Value.(*node))
	}
}

func (s *Server) closeFile(n *node) {
	if n.file != nil {
		unix.Close(n.file.fd)
		n.file.in.Remove(n.file.at)
		n.file = nil
	}
}

// hold opens a file that is about to lose a name, since a program in the guest may have it open.
// The result is to be called once the name is gone.
func (s *Server) hold(at name) (gone func()) {
	n := at.dir.children[at.text]
	if n == nil {
		return func() {}
	}
	fd, writable := -1, false
	if t, err := s.find(n); err == nil && n.kind == unix.S_IFREG && len(n.names) == 1 {
		if fd, err = s.open(n, t, t.links == 1); err != nil {
			fd, _ = s.open(n, t, false) // without it, the guest finds the file stale
		} else {
			writable = t.links == 1
		}
	}
	return func() {
		s.unset(at)
		if len(n.names) > 0 {
			return
		}
		s.disown(n)
		if i := slices.Index(s.borrowed, fd); i >= 0 {
			s.borrowed = slices.Delete(s.borrowed, i, i+1)
			s.closeFile(n)
			s.enlist(n, &file{fd: fd, writable: writable}, &s.removed)
		} else if n.file != nil {
			n.file.in.Remove(n.file.at)
			s.enlist(n, n.file, &s.removed)
		}
	}
}

// asOwner does something in a directory, which it makes writable for that moment if it must.
func (p place) asOwner(do func() error) error {
	err := do()
	if !errors.Is(err, unix.EACCES) {
		return err
	}
	if st, failed := statFD(p.fd); failed == nil && chmodFD(p.fd, st.mode&0o7777|0o700) == nil {
		err = do()
		_ = chmodFD(p.fd, st.mode&0o7777) // it has just worked
	}
	return err
}

func (t spot) chmod(mode uint32) error {
	if t.name == "" {
		return unix.Fchmod(t.fd, mode)
	}
	return chmodAt(t.fd, t.name, mode)
}
