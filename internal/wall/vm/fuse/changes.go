package fuse

import (
	"errors"

	"golang.org/x/sys/unix"
)

// A notice has the guest drop what it knows of a name in a node or, with no name, of the node itself.
type notice struct {
	id   uint64
	name string
}

type notices struct {
	due  []notice
	seen map[notice]bool
}

func (ns *notices) add(n notice) {
	if ns.seen == nil {
		ns.seen = map[notice]bool{}
	}
	if !ns.seen[n] {
		ns.seen[n], ns.due = true, append(ns.due, n)
	}
}

// entry is only for a name that has really changed: the guest loses what it has mounted there.
func (ns *notices) entry(at name) { ns.add(notice{at.dir.id, at.text}) }

func (ns *notices) inode(n *node) {
	// A notice is lost if the guest has not yet taken in the answer that gave it the node.
	// One about a name in the directory waits for that, and no file has this name.
	if len(n.names) > 0 {
		ns.add(notice{n.names[0].dir.id, "/"})
	}
	ns.add(notice{id: n.id})
}

func (ns *notices) flush(out *message) {
	for _, n := range ns.due {
		start := out.begin(0)
		if n.name == "" {
			out.u64(n.id, 0, 0)
			out.end(start, noticeInode)
		} else {
			out.u64(n.id, uint64(len(n.name)))
			out.text(n.name)
			out.end(start, noticeEntry)
		}
	}
	*ns = notices{}
}

// A change is what the watcher says of a name, or with no text of the directory itself.
type change struct {
	name
	// renamed says that the name came or went.
	renamed bool
}

// watchDir reports whether it has begun to watch a node, which is at that name.
func (s *Server) watchDir(n *node, dir int, text string) bool {
	if s.watcher == nil || n.kind != unix.S_IFDIR || n.empty || n.watch != 0 {
		return false
	}
	fd, err := openDir(dir, text)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if st, err := statFD(fd); err != nil || !n.is(st) {
		return false
	}
	err = s.watcher.add(n, fd)
	if errors.Is(err, unix.ENOSPC) && !s.warned && s.options.Notify != nil {
		s.warned = true
		go s.options.Notify("too many directories to watch, so the machine's files are slower: raise `sysctl fs.inotify.max_user_watches`")
	}
	return err == nil
}

func (s *Server) markOwn(at name) {
	if at.dir.watch != 0 {
		s.own[at] = true
	}
}

// changing notes that the next events about a node are the guest's own doing.
func (s *Server) changing(n *node) {
	s.markOwn(name{dir: n})
	for _, at := range n.names[max(len(n.names)-8, 0):] { // any others only cost a notice
		s.markOwn(at)
	}
}

// readChanges turns the events so far into notices.
func (s *Server) readChanges() {
	if s.watcher == nil || s.closed {
		return
	}
	defer clear(s.own)
	changes, lost := s.watcher.read()
	if lost {
		s.recheckAll()
		return
	}
	for _, c := range changes {
		before := len(s.borrowed)
		s.takeIn(c)
		s.giveBack(before)
	}
}

// takeIn believes any change that the guest did not make, since times are too coarse to show them all.
// What the guest did make is checked, since the host may have come just after.
func (s *Server) takeIn(c change) {
	own := s.own[c.name]
	old, known := c.dir.children[c.text]
	if c.text == "" && !own {
		s.notices.inode(c.dir)
	}
	if c.text == "" || !known && !c.renamed {
		return
	}
	var stays *node
	var exists bool
	if p, err := s.enter(c.dir); err == nil {
		stays, exists = s.recheck(p, c.text)
	} else if known { // the directory has moved too
		s.notices.entry(c.name)
	}
	if old != nil && !old.empty && !own {
		s.notices.inode(old)
	}
	if c.renamed && (!own || stays != old || exists != (old != nil)) {
		s.notices.inode(c.dir)
		s.dropListing(c.dir)
	}
}

// recheck compares a name with what the guest knows of it, and returns its node if that stays.
func (s *Server) recheck(p place, text string) (stays *node, exists bool) {
	at := name{p.dir, text}
	n, known := p.dir.children[text]
	st, v, err := p.look(text)
	if n != nil && err == nil && n.fits(st, v.level) {
		if !n.empty && n.kind != unix.S_IFDIR && st.stamp() != n.told {
			n.told = st.stamp()
			s.notices.inode(n)
		}
		return n, true
	}
	if known && (n != nil || err == nil) {
		s.notices.entry(at)
		s.unset(at)
	}
	if n != nil && n.isFresh() && v.level > unguarded {
		s.disown(n)
	} else if n != nil && v.level == masked {
		s.withdraw(n)
	}
	// A program in the guest may have it open, or be in it, under its old name.
	if moved := s.byIdentity[nodeKey{p.dir.share, st.lasting()}]; moved != nil && moved.fits(st, v.level) && !moved.holds(p.dir) && s.named < maxNames {
		if moved.kind == unix.S_IFDIR && len(moved.names) > 0 {
			s.notices.entry(moved.names[0])
		}
		s.set(at, moved)
	}
	return nil, err == nil
}

// withdraw ends the guest's use of what has been masked.
func (s *Server) withdraw(n *node) {
	if !n.isFresh() {
		s.closeFile(n)
		s.notices.inode(n)
	}
	for _, child := range n.children {
		if child != nil {
			s.withdraw(child)
		}
	}
}

// recheckBelow rechecks the names in a directory, and in those below it.
func (s *Server) recheckBelow(dir *node) {
	before := len(s.borrowed)
	p, err := s.enter(dir)
	if err != nil {
		s.giveBack(before)
		return
	}
	s.watchDir(dir, p.fd, ".")
	if st, err := statFD(p.fd); err == nil && st.stamp() != dir.told {
		dir.told = st.stamp()
		s.notices.inode(dir)
	}
	var below []*node
	for text := range dir.children {
		if n, _ := s.recheck(p, text); n != nil && n.kind == unix.S_IFDIR {
			below = append(below, n)
		}
	}
	s.giveBack(before)
	for _, n := range below {
		s.recheckBelow(n)
	}
}

func (s *Server) recheckAll() {
	for _, sh := range s.shares {
		s.recheckBelow(sh.root)
	}
}
