package fuse

import (
	"errors"

	"golang.org/x/sys/unix"
)

// An invalidation makes the guest drop its cache of one name in the directory id. If the name is empty, the guest
// drops its cache of the node id itself.
type invalidation struct {
	id   uint64
	name string
}

// invalidations is the queue of invalidations that are still to be sent. It holds no duplicates.
type invalidations struct {
	pending []invalidation
	seen    map[invalidation]bool
}

func (q *invalidations) add(item invalidation) {
	if q.seen == nil {
		q.seen = map[invalidation]bool{}
	}
	if !q.seen[item] {
		q.seen[item] = true
		q.pending = append(q.pending, item)
	}
}

// entry invalidates a directory entry. Use it only for a name that has really changed, because the guest loses
// anything that it has mounted there.
func (q *invalidations) entry(at dirEntry) { q.add(invalidation{at.dir.id, at.name}) }

// inode invalidates a node's attributes and content.
func (q *invalidations) inode(n *node) {
	// The guest's kernel ignores the invalidation if it has not yet processed the reply that gave it the node. An
	// invalidation of a name in the parent directory waits for that reply, so one is sent first, for a name that no
	// file can have.
	if len(n.names) > 0 {
		q.add(invalidation{n.names[0].dir.id, "/"})
	}
	q.add(invalidation{id: n.id})
}

// flush appends the queued invalidations to out, and empties the queue.
func (q *invalidations) flush(out *message) {
	for _, item := range q.pending {
		start := out.begin(0)
		if item.name == "" {
			out.u64(item.id, 0, 0)
			out.end(start, invalidateInode)
		} else {
			out.u64(item.id, uint64(len(item.name)))
			out.cstring(item.name)
			out.end(start, invalidateEntry)
		}
	}
	*q = invalidations{}
}

// A change is the watcher's report about one directory entry. If the name is empty, it is about the directory itself.
type change struct {
	dirEntry
	// renamed is true if the name was created, removed or moved.
	renamed bool
}

// watchDir starts to watch the directory n, which has the given name in the open directory dir. It reports whether it
// added a new watch.
func (s *Server) watchDir(n *node, dir int, name string) bool {
	if s.watcher == nil || n.kind != unix.S_IFDIR || n.placeholder || n.watch != 0 {
		return false
	}
	fd, err := openDir(dir, name)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if st, err := statFD(fd); err != nil || !n.sameFile(st) {
		return false
	}
	err = s.watcher.add(n, fd)
	if errors.Is(err, unix.ENOSPC) && !s.warned && s.options.Notify != nil {
		s.warned = true
		go s.options.Notify("too many directories to watch, so the machine's files are slower: raise `sysctl fs.inotify.max_user_watches`")
	}
	return err == nil
}

// markGuestChange records that the watcher's next events about an entry are caused by the guest.
func (s *Server) markGuestChange(at dirEntry) {
	if at.dir.watch != 0 {
		s.guestChanges[at] = true
	}
}

// markNodeChanged calls markGuestChange for a node, and for its most recent names.
func (s *Server) markNodeChanged(n *node) {
	s.markGuestChange(dirEntry{dir: n})
	// An older name only costs a needless invalidation.
	for _, at := range n.names[max(len(n.names)-8, 0):] {
		s.markGuestChange(at)
	}
}

// readChanges turns the watcher's pending events into invalidations.
func (s *Server) readChanges() {
	if s.watcher == nil || s.closed {
		return
	}
	defer clear(s.guestChanges)
	changes, lost := s.watcher.read()
	if lost {
		s.recheckAll()
		return
	}
	for _, c := range changes {
		before := len(s.requestFDs)
		s.applyChange(c)
		s.closeRequestFDs(before)
	}
}

// applyChange queues the invalidations for one change. A change that the guest did not make always invalidates,
// because timestamps are too coarse to reveal every change. A change that the guest did make is compared with the
// file, because the host may have changed the file just afterwards.
func (s *Server) applyChange(event change) {
	byGuest := s.guestChanges[event.dirEntry]
	old, known := event.dir.children[event.name]
	if event.name == "" && !byGuest {
		s.invalidations.inode(event.dir)
	}
	if event.name == "" || (!known && !event.renamed) {
		return
	}
	var valid *node
	var exists bool
	if opened, err := s.openDirNode(event.dir); err == nil {
		valid, exists = s.recheck(opened, event.name)
	} else if known {
		// The directory itself has moved too.
		s.invalidations.entry(event.dirEntry)
	}
	if old != nil && !old.placeholder && !byGuest {
		s.invalidations.inode(old)
	}
	differsFromGuest := valid != old || exists != (old != nil)
	if event.renamed && (!byGuest || differsFromGuest) {
		s.invalidations.inode(event.dir)
		s.dropListing(event.dir)
	}
}

// recheck compares a directory entry on the host with what the guest knows of it, and invalidates what differs. It
// returns the entry's node if that is still valid, and whether the entry exists.
func (s *Server) recheck(parent openedDir, name string) (valid *node, exists bool) {
	at := dirEntry{parent.dir, name}
	n, known := parent.dir.children[name]
	st, guards, err := parent.statChild(name)
	if n != nil && err == nil && n.stillMatches(st, guards.level) {
		if !n.placeholder && n.kind != unix.S_IFDIR && st.stamp() != n.guestStamp {
			n.guestStamp = st.stamp()
			s.invalidations.inode(n)
		}
		return n, true
	}
	if known && (n != nil || err == nil) {
		s.invalidations.entry(at)
		s.unsetEntry(at)
	}
	if n != nil && n.isRecentlyCreated() && guards.level > unguarded {
		s.detach(n)
	} else if n != nil && guards.level == masked {
		s.revoke(n)
	}
	// The file may be a known node that was moved here. The node follows it, because a program in the guest may have
	// it open, or have it as its working directory.
	moved := s.byIdentity[nodeKey{parent.dir.share, st.stable()}]
	if moved != nil && moved.stillMatches(st, guards.level) && !moved.isAncestorOf(parent.dir) && s.named < maxNames {
		if moved.kind == unix.S_IFDIR && len(moved.names) > 0 {
			s.invalidations.entry(moved.names[0])
		}
		s.setEntry(at, moved)
	}
	return nil, err == nil
}

// revoke ends the guest's access to a node that has become masked, and to everything below it.
func (s *Server) revoke(n *node) {
	if !n.isRecentlyCreated() {
		s.closeFile(n)
		s.invalidations.inode(n)
	}
	for _, child := range n.children {
		if child != nil {
			s.revoke(child)
		}
	}
}

// recheckBelow calls recheck for every known entry of a directory, recursively.
func (s *Server) recheckBelow(dir *node) {
	before := len(s.requestFDs)
	opened, err := s.openDirNode(dir)
	if err != nil {
		s.closeRequestFDs(before)
		return
	}
	s.watchDir(dir, opened.fd, ".")
	if st, err := statFD(opened.fd); err == nil && st.stamp() != dir.guestStamp {
		dir.guestStamp = st.stamp()
		s.invalidations.inode(dir)
	}
	var below []*node
	for name := range dir.children {
		if n, _ := s.recheck(opened, name); n != nil && n.kind == unix.S_IFDIR {
			below = append(below, n)
		}
	}
	s.closeRequestFDs(before)
	for _, n := range below {
		s.recheckBelow(n)
	}
}

// recheckAll rechecks everything that the guest knows. It is used when the watcher has lost events, and after a
// restore.
func (s *Server) recheckAll() {
	for _, sh := range s.shares {
		s.recheckBelow(sh.root)
	}
}
