package fuse

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// An identity distinguishes a file on the host from every other. If the birth time is known, it also distinguishes the
// file from earlier files with the same inode number.
type identity struct{ device, inode, born uint64 }

// A stamp holds the attributes that show that a file has changed.
type stamp struct{ size, modified, changed int64 }

// A stat holds a file's attributes in a form that is the same on every host.
type stat struct {
	identity
	mode, links         uint32
	size, blocks        int64
	atime, mtime, ctime unix.Timespec
}

func (st stat) kind() uint32 { return st.mode & unix.S_IFMT }
func (st stat) stamp() stamp { return stamp{st.size, st.mtime.Nano(), st.ctime.Nano()} }

// A dirEntry is one name in a directory.
type dirEntry struct {
	dir  *node
	name string
}

// A node is a file that the guest knows about. Requests refer to it by its id.
type node struct {
	id uint64
	// share is nil for the top directory, which contains the shares.
	share *share
	identity
	kind uint32
	// placeholder marks the empty file or directory that the guest sees in place of a masked one. It has no file on
	// the host.
	placeholder bool
	// lookups counts how often the guest was given the node, minus the lookups that it has forgotten.
	lookups uint64
	// names are the entries where the file was last seen, oldest first. A directory has at most one.
	names []dirEntry
	// children holds a directory's known entries. A nil value is a name that the guest has cached as missing.
	children map[string]*node
	// removedChildren counts the deletions from children since the map was allocated. A Go map never shrinks by
	// itself.
	removedChildren int
	// guestStamp is the state of the file that the guest has cached.
	guestStamp stamp
	// watch is the id of the directory's watch, or 0 if it is not watched.
	watch int

	file *cachedFile
	// created is when the guest created the file, if it did.
	created time.Time
}

func (n *node) isShareRoot() bool { return n.share != nil && n.share.root == n }

// sameFile reports whether st describes the node's file.
func (n *node) sameFile(st stat) bool { return n.kind == st.kind() && n.stable() == st.stable() }

type nodeKey struct {
	share *share
	identity
}

// A nodeTable holds everything that the guest has been told about the files.
type nodeTable struct {
	nodes map[uint64]*node
	// byIdentity finds the node for a file, so that all hard links to a file share one node.
	byIdentity map[nodeKey]*node
	lastID     uint64
	// lastEviction is the value that lastID had when evictIfCrowded last evicted nodes.
	lastEviction uint64
	// named counts the entries that have a node, and absent counts those that are cached as missing.
	named, absent int
}

func newNodeTable() nodeTable {
	top := &node{id: rootID, kind: unix.S_IFDIR, placeholder: true}
	return nodeTable{nodes: map[uint64]*node{rootID: top}, byIdentity: map[nodeKey]*node{}, lastID: rootID}
}

func (n *node) key() nodeKey { return nodeKey{n.share, n.stable()} }

func (t *nodeTable) add(sh *share, st stat) *node {
	t.lastID++
	n := &node{id: t.lastID, share: sh, identity: st.identity, kind: st.kind(), guestStamp: st.stamp()}
	t.nodes[n.id] = n
	return n
}

// setEntry records which node is at a directory entry. A nil node records that the name is missing.
func (s *Server) setEntry(at dirEntry, n *node) {
	if old, known := at.dir.children[at.name]; known && old == n {
		return
	}
	s.unsetEntry(at)
	if at.dir.children == nil {
		at.dir.children = map[string]*node{}
	}
	at.dir.children[at.name] = n
	if n == nil {
		s.absent++
		return
	}
	if n.kind == unix.S_IFDIR && len(n.names) > 0 {
		s.unsetEntry(n.names[0])
	} else if len(n.names) == maxLinks {
		s.invalidations.entry(n.names[0])
		s.unsetEntry(n.names[0])
	}
	n.names = append(n.names, at)
	s.named++
}

// unsetEntry forgets a directory entry.
func (s *Server) unsetEntry(at dirEntry) {
	n, known := at.dir.children[at.name]
	if !known {
		return
	}
	at.dir.removeChild(at.name)
	if n == nil {
		s.absent--
		return
	}
	n.names = slices.DeleteFunc(n.names, func(other dirEntry) bool { return other == at })
	if cap(n.names) > 4*(len(n.names)+1) {
		n.names = slices.Clone(n.names)
	}
	s.named--
}

// removeChild deletes a child from the map. Now and then it reallocates the map, to free the memory of earlier
// deletions. A loop that is ranging over the old map may then still see a child that has been deleted.
func (n *node) removeChild(name string) {
	const few = 8
	delete(n.children, name)
	n.removedChildren++
	if n.removedChildren > 2*len(n.children)+few {
		n.children, n.removedChildren = maps.Collect(maps.All(n.children)), 0
	}
}

// detach removes all of a node's names, so that the next lookup of the same file gives the guest a new node.
func (s *Server) detach(n *node) {
	for len(n.names) > 0 {
		s.invalidations.entry(n.names[0])
		s.unsetEntry(n.names[0])
	}
	if s.byIdentity[n.key()] == n {
		delete(s.byIdentity, n.key())
	}
}

// isAncestorOf reports whether n is dir, or a directory above dir.
func (n *node) isAncestorOf(dir *node) bool {
	for dir != n && len(dir.names) > 0 {
		dir = dir.names[0].dir
	}
	return dir == n
}

// nodeFor returns the node for the file that was found at a name, and creates the node if necessary. A masked file
// gets a placeholder.
func (s *Server) nodeFor(parent openedDir, name string, st stat, guard guardLevel) (*node, error) {
	at := dirEntry{parent.dir, name}
	n := parent.dir.children[name]
	if n != nil && n.stillMatches(st, guard) {
		return n, nil
	}
	if len(s.nodes) >= maxNames || s.named >= maxNames {
		return nil, unix.ENFILE
	}
	n = s.byIdentity[nodeKey{parent.dir.share, st.stable()}]
	if n != nil && guard != masked && !n.stillMatches(st, guard) {
		s.detach(n)
		n = nil
	}
	switch {
	case guard == masked:
		n = s.add(parent.dir.share, stat{mode: placeholderKind(st)})
		n.placeholder = true
	case n == nil:
		n = s.add(parent.dir.share, st)
		s.byIdentity[n.key()] = n
	case n.isAncestorOf(parent.dir):
		// The host has mounted a directory inside itself.
		return nil, unix.ELOOP
	}
	s.setEntry(at, n)
	return n, nil
}

// stillMatches reports whether the node can still represent a file with these attributes and this guard. A recently
// created node cannot represent a guarded file, because its writes skip the guards.
func (n *node) stillMatches(st stat, guard guardLevel) bool {
	if n.placeholder || guard == masked {
		return n.placeholder && guard == masked && n.kind == placeholderKind(st)
	}
	return n.sameFile(st) && (guard == unguarded || !n.isRecentlyCreated())
}

// placeholderKind returns the type of the placeholder for a masked file: a directory for a directory, and otherwise a
// regular file.
func placeholderKind(st stat) uint32 {
	if st.kind() == unix.S_IFDIR {
		return unix.S_IFDIR
	}
	return unix.S_IFREG
}

// forget handles FUSE_FORGET. It frees a node once the guest has forgotten every lookup of it.
func (s *Server) forget(id, count uint64) {
	n := s.nodes[id]
	if n == nil || n.share == nil || n.isShareRoot() {
		return
	}
	n.lookups -= min(count, n.lookups)
	if n.lookups > 0 {
		return
	}
	for name := range n.children {
		s.unsetEntry(dirEntry{n, name})
	}
	for len(n.names) > 0 {
		s.unsetEntry(n.names[0])
	}
	s.detach(n)
	s.closeFile(n)
	s.dropListing(n)
	if n.watch != 0 {
		s.watcher.remove(n)
	}
	delete(s.nodes, id)
}

// evictIfCrowded asks the guest to forget some names before the table reaches one of its limits.
func (s *Server) evictIfCrowded() {
	const (
		crowded = maxNames * 4 / 5
		batch   = 1024
		// The nodes up to this id are never evicted. They may be mount points in the guest, which would lose their mounts.
		early           = 4096
		maxGuestChanges = 4096
	)
	if len(s.guestChanges) > maxGuestChanges {
		s.readChanges()
	}
	if s.absent >= maxAbsent {
		for _, dir := range s.nodes {
			for name, n := range dir.children {
				if n == nil {
					s.invalidations.entry(dirEntry{dir, name})
					s.unsetEntry(dirEntry{dir, name})
				}
			}
		}
	}
	if len(s.nodes) > crowded && s.lastID >= s.lastEviction+batch/4 {
		s.lastEviction = s.lastID
		left := batch
		for _, n := range s.nodes {
			left--
			if left < 0 {
				break
			}
			if n.id > early && n.kind != unix.S_IFDIR && len(n.names) > 0 {
				s.invalidations.entry(n.names[0])
			}
		}
	}
}
