package fuse

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// An identity tells a file of the host from every other, earlier ones too if the time of birth is known.
type identity struct{ device, inode, born uint64 }

// A stamp changes when its file does.
type stamp struct{ size, modified, changed int64 }

type stat struct {
	identity
	mode, links         uint32
	size, blocks        int64
	atime, mtime, ctime unix.Timespec
}

func (st stat) kind() uint32 { return st.mode & unix.S_IFMT }
func (st stat) stamp() stamp { return stamp{st.size, st.mtime.Nano(), st.ctime.Nano()} }

// A name is one entry of a directory.
type name struct {
	dir  *node
	text string
}

// A node is a file that the guest knows of.
type node struct {
	id    uint64
	share *share // nil for the directory of the shares
	identity
	kind uint32
	// empty marks what the guest sees in the place of a masked file. It stands for nothing on the host.
	empty bool
	// lookups counts how often the guest was given the node, less what it has forgotten.
	lookups uint64
	// names are where it was last seen. A directory has at most one.
	names []name
	// children has nil for a name that the guest remembers as missing.
	children map[string]*node
	// unsets counts the children that have gone since the map was made. A map never shrinks.
	unsets int
	// told is how the guest knows the file.
	told  stamp
	watch int // 0 if there is none

	file *file
	// made is when the guest made the file.
	made time.Time
}

func (n *node) isShare() bool { return n.share != nil && n.share.root == n }

func (n *node) is(st stat) bool { return n.kind == st.kind() && n.lasting() == st.lasting() }

type nodeKey struct {
	share *share
	identity
}

// A table is all that the guest has been told.
type table struct {
	nodes map[uint64]*node
	// byIdentity makes the hard links of a file one node.
	byIdentity     map[nodeKey]*node
	lastID, tidied uint64
	named, absent  int
}

func newTable() table {
	top := &node{id: rootID, kind: unix.S_IFDIR, empty: true}
	return table{nodes: map[uint64]*node{rootID: top}, byIdentity: map[nodeKey]*node{}, lastID: rootID}
}

func (n *node) key() nodeKey { return nodeKey{n.share, n.lasting()} }

func (t *table) add(sh *share, st stat) *node {
	t.lastID++
	n := &node{id: t.lastID, share: sh, identity: st.identity, kind: st.kind(), told: st.stamp()}
	t.nodes[n.id] = n
	return n
}

// set records what is at a name, or with nil that nothing is.
func (s *Server) set(at name, n *node) {
	if old, known := at.dir.children[at.text]; known && old == n {
		return
	}
	s.unset(at)
	if at.dir.children == nil {
		at.dir.children = map[string]*node{}
	}
	if at.dir.children[at.text] = n; n == nil {
		s.absent++
		return
	}
	if n.kind == unix.S_IFDIR && len(n.names) > 0 {
		s.unset(n.names[0])
	} else if len(n.names) == maxLinks {
		s.notices.entry(n.names[0])
		s.unset(n.names[0])
	}
	n.names = append(n.names, at)
	s.named++
}

func (s *Server) unset(at name) {
	n, known := at.dir.children[at.text]
	if !known {
		return
	}
	at.dir.drop(at.text)
	if n == nil {
		s.absent--
		return
	}
	if n.names = slices.DeleteFunc(n.names, func(other name) bool { return other == at }); cap(n.names) > 4*(len(n.names)+1) {
		n.names = slices.Clone(n.names)
	}
	s.named--
}

// drop removes a child, and now and then the room that those before it took. A range over the children may then still meet one that has gone.
func (n *node) drop(text string) {
	const few = 8
	delete(n.children, text)
	if n.unsets++; n.unsets > 2*len(n.children)+few {
		n.children, n.unsets = maps.Collect(maps.All(n.children)), 0
	}
}

// disown takes a node's names away, so that the guest gets a new node for the same file.
func (s *Server) disown(n *node) {
	for len(n.names) > 0 {
		s.notices.entry(n.names[0])
		s.unset(n.names[0])
	}
	if s.byIdentity[n.key()] == n {
		delete(s.byIdentity, n.key())
	}
}

// holds reports whether n is dir, or above it.
func (n *node) holds(dir *node) bool {
	for dir != n && len(dir.names) > 0 {
		dir = dir.names[0].dir
	}
	return dir == n
}

// bind returns the node for what was found at a name.
func (s *Server) bind(p place, text string, st stat, guard level) (*node, error) {
	at := name{p.dir, text}
	n := p.dir.children[text]
	if n != nil && n.fits(st, guard) {
		return n, nil
	}
	if len(s.nodes) >= maxNames || s.named >= maxNames {
		return nil, unix.ENFILE
	}
	if n = s.byIdentity[nodeKey{p.dir.share, st.lasting()}]; n != nil && guard != masked && !n.fits(st, guard) {
		s.disown(n)
		n = nil
	}
	switch {
	case guard == masked:
		n = s.add(p.dir.share, stat{mode: emptyKind(st)})
		n.empty = true
	case n == nil:
		n = s.add(p.dir.share, st)
		s.byIdentity[n.key()] = n
	case n.holds(p.dir): // the host has mounted a directory inside itself
		return nil, unix.ELOOP
	}
	s.set(at, n)
	return n, nil
}

// fits reports whether the node can go on standing for what is at its name.
func (n *node) fits(st stat, guard level) bool {
	if n.empty || guard == masked {
		return n.empty && guard == masked && n.kind == emptyKind(st)
	}
	return n.is(st) && (guard == unguarded || !n.isFresh())
}

func emptyKind(st stat) uint32 {
	if st.kind() == unix.S_IFDIR {
		return unix.S_IFDIR
	}
	return unix.S_IFREG
}

func (s *Server) forget(id, count uint64) {
	n := s.nodes[id]
	if n == nil || n.share == nil || n.isShare() {
		return
	}
	if n.lookups -= min(count, n.lookups); n.lookups > 0 {
		return
	}
	for text := range n.children {
		s.unset(name{n, text})
	}
	for len(n.names) > 0 {
		s.unset(n.names[0])
	}
	s.disown(n)
	s.closeFile(n)
	s.dropListing(n)
	if n.watch != 0 {
		s.watcher.remove(n)
	}
	delete(s.nodes, id)
}

// tidy asks the guest to let go of some names before a limit is reached.
func (s *Server) tidy() {
	// The first nodes may be mount points in the guest, which would lose their mounts.
	const crowded, batch, early, manyOwn = maxNames * 4 / 5, 1024, 4096, 4096
	if len(s.own) > manyOwn {
		s.readChanges()
	}
	if s.absent >= maxAbsent {
		for _, dir := range s.nodes {
			for text, n := range dir.children {
				if n == nil {
					s.notices.entry(name{dir, text})
					s.unset(name{dir, text})
				}
			}
		}
	}
	if len(s.nodes) > crowded && s.lastID >= s.tidied+batch/4 {
		s.tidied = s.lastID
		left := batch
		for _, n := range s.nodes {
			if left--; left < 0 {
				break
			} else if n.id > early && n.kind != unix.S_IFDIR && len(n.names) > 0 {
				s.notices.entry(n.names[0])
			}
		}
	}
}
