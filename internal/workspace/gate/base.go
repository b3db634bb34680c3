package gate

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A stamp is a digest of what stat(2) says of a name. It changes whenever the file does, and is zero if nothing is there.
type stamp uint64

// unknown is the stamp of something that was there, in a state that nobody recorded. No real stamp equals it.
const unknown stamp = 1

func digest(fields ...uint64) stamp {
	const multiplier = 0x9e3779b97f4a7c15
	var sum uint64
	for _, field := range fields {
		sum = (sum ^ field) * multiplier
		sum ^= sum >> 29
	}
	return stamp(sum | 2)
}

// stampOf leaves out what a directory holds, and takes a socket, a FIFO or a device for nothing, since those are never carried.
func stampOf(info safefs.Info) stamp {
	switch {
	case info.IsDir():
		return digest(uint64(info.Perm()))
	case info.IsFile():
		return digest(uint64(info.Mode), info.Inode, uint64(info.Size), uint64(info.Mtime), uint64(info.Ctime))
	}
	return 0
}

// arrivalStamp is the same before and after a rename.
func arrivalStamp(info safefs.Info) stamp {
	return digest(uint64(info.Mode), info.Inode, uint64(info.Size), uint64(info.Mtime))
}

// listingStamp changes whenever the names in a directory do. It is zero if that cannot be told yet.
func listingStamp(info safefs.Info) stamp {
	if !info.IsDir() || !info.Settled() {
		return 0
	}
	return digest(info.Inode, uint64(info.Mtime), uint64(info.Ctime))
}

// flags say how the two sides of a path differ on purpose. The values are stored.
type flags uint16

const (
	// isDir marks a directory.
	isDir flags = 1 << iota
	// hidden says that the sandbox does not get the user's version.
	hidden
	// altered says that it gets another in its place: the committed one, or one with stand-ins.
	altered
	// own says that the sandbox wrote the version that it has, so there is nothing to hide in it.
	own
	// exposed says that only --expose lets the sandbox see the file.
	exposed
	// quarantined says that the sandbox's version, or its removal, was refused.
	quarantined
	// unclosed says that the sandbox still had the file open when it landed. A write through a mapping changes no stamp.
	unclosed
	// showsThrough marks a file of a lent directory that the sandbox sees as the user has it.
	showsThrough
	// repository marks a git directory, or a file that names one. Package git looks after those.
	repository
	// sniffed says that the content, and not the name, made the file a secret.
	sniffed
)

// A state is what both sides had at a path when the gate last dealt with it. A side whose stamp differs now has changed.
type state struct {
	user, copy stamp
	// listed is, for a directory, the user's listingStamp at a time when its node had all its children.
	// For a file, it is the arrivalStamp of a version that is about to be put in the copy.
	listed stamp
	// inode is that of the user's directory, in a loan. There it vouches for the files that have no node.
	inode uint64
	flags flags
}

func (s state) has(any flags) bool { return s.flags&any != 0 }

// A node is one path in the base, the tree of states. A file in a lent directory has one only once there is something to remember.
type node struct {
	name string
	state
	// children are in order of name.
	children []*node
}

func (n *node) search(name string) (int, bool) {
	return slices.BinarySearchFunc(n.children, name, func(child *node, name string) int { return strings.Compare(child.name, name) })
}

// child returns nil if there is none, also for a nil n.
func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	if i, found := n.search(name); found {
		return n.children[i]
	}
	return nil
}

// find returns the node at a path below n, or nil.
func (n *node) find(path string) *node {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		n = n.child(name)
	}
	return n
}

func isSlash(r rune) bool { return r == '/' }

// make returns the node at a path below n, and adds those that are missing.
func (n *node) make(path string) *node {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		n.flags |= isDir
		i, found := n.search(name)
		if !found {
			n.children = slices.Insert(n.children, i, &node{name: name})
		}
		n = n.children[i]
	}
	return n
}

// remove takes the node at a path out of the tree.
func (n *node) remove(path string) {
	dir, name := safefs.Split(path)
	parent := n.find(dir)
	if parent == nil {
		return
	}
	if i, found := parent.search(name); found {
		parent.children = slices.Delete(parent.children, i, i+1)
	}
}

// walk calls visit for each node below n, which is at path. It skips what lies below a node for which visit returns false.
func (n *node) walk(path string, visit func(dir string, child *node) bool) {
	for _, child := range n.children {
		if visit(path, child) && len(child.children) > 0 {
			child.walk(safefs.Join(path, child.name), visit)
		}
	}
}

// holdsMore reports whether there are over limit nodes below n.
func (n *node) holdsMore(limit int) bool { return n.countDown(limit) < 0 }

func (n *node) countDown(left int) int {
	left -= len(n.children)
	for _, child := range n.children {
		if left < 0 {
			break
		}
		left = child.countDown(left)
	}
	return left
}

// holdsRepository reports whether there is one below n.
func (n *node) holdsRepository() bool {
	return slices.ContainsFunc(n.children, func(child *node) bool { return child.has(repository) || child.holdsRepository() })
}
