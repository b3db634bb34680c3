package fuse

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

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
