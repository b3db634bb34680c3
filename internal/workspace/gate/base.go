package gate

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A stamp is a hash of what stat(2) says about a path. It changes whenever the file does, and is zero if nothing is there.
type stamp uint64

// unknownStamp stands for a file that existed in a state that was not recorded. No real stamp equals it, so the file
// counts as changed.
const unknownStamp stamp = 1

// hashFields mixes numbers into a stamp. It always sets bit 1, so that the result is neither zero nor unknownStamp.
func hashFields(fields ...uint64) stamp {
	const multiplier = 0x9e3779b97f4a7c15
	var sum uint64
	for _, field := range fields {
		sum = (sum ^ field) * multiplier
		sum ^= sum >> 29
	}
	return stamp(sum | 2)
}

// stampOf returns the stamp of a file or directory. A directory's stamp covers only its permissions. Sockets, FIFOs
// and devices get the zero stamp, because the gate never carries them.
func stampOf(info safefs.Info) stamp {
	switch {
	case info.IsDir():
		return hashFields(uint64(info.Perm()))
	case info.IsFile():
		return hashFields(uint64(info.Mode), info.Inode, uint64(info.Size), uint64(info.Mtime), uint64(info.Ctime))
	}
	return 0
}

// arrivalStamp is like stampOf for a file, but leaves out the ctime, so it is the same before and after a rename.
func arrivalStamp(info safefs.Info) stamp {
	return hashFields(uint64(info.Mode), info.Inode, uint64(info.Size), uint64(info.Mtime))
}

// listingStamp returns a stamp that changes whenever the names in a directory do. It returns zero if the directory
// changed so recently that a further change could leave the same timestamps.
func listingStamp(info safefs.Info) stamp {
	if !info.IsDir() || !info.Settled() {
		return 0
	}
	return hashFields(info.Inode, uint64(info.Mtime), uint64(info.Ctime))
}

// flags describe a path in the base, mostly how its two sides differ on purpose. The values are stored on disk.
type flags uint16

const (
	// flagDir marks a directory.
	flagDir flags = 1 << iota
	// flagHidden says that the sandbox does not get the user's version.
	flagHidden
	// flagAltered says that the sandbox gets a substitute: the committed version, or a version with stand-ins.
	flagAltered
	// flagSandboxWrote says that the sandbox wrote the version that it has, so there is nothing to hide in it.
	flagSandboxWrote
	// flagExposed says that the sandbox sees the file only because of --expose.
	flagExposed
	// flagQuarantined says that the sandbox's version, or its removal of the file, was refused.
	flagQuarantined
	// flagStillOpen says that the sandbox still had the file open when it landed. Such a file must be read again
	// later, because a write through a memory mapping changes no stamp.
	flagStillOpen
	// flagShowsThrough marks a file in a lent directory that the sandbox sees unchanged through the overlay.
	flagShowsThrough
	// flagRepository marks a git directory, or a .git file that points to one. Package git syncs those.
	flagRepository
	// flagSecretContent says that the file is a secret because of its content, not its name.
	flagSecretContent
)

// A state records what both sides had at a path when the gate last synced it. The zero state means "no such path".
type state struct {
	userStamp, copyStamp stamp
	// extraStamp has two uses. For a directory, it is the user's listingStamp at a time when the node had all its
	// children, so an unchanged directory need not be listed again. For a file, it is the arrivalStamp of a version
	// that the gate is about to rename into the copy, so that version is recognised after a crash.
	extraStamp stamp
	// inode is the inode of the user's directory, and is set only inside a loan. While it stays the same, the files
	// in that directory that have no node are known to be the ones that the sandbox has seen.
	inode uint64
	flags flags
}

// has reports whether any of the flags in mask is set.
func (s state) has(mask flags) bool { return s.flags&mask != 0 }

// A node is one path in the base, which is the tree of all states. A file in a lent directory gets a node only once
// there is something to remember about it.
type node struct {
	name string
	state
	// children are sorted by name.
	children []*node
}

// search returns the index at which the named child is, or would be inserted, and whether it exists.
func (n *node) search(name string) (int, bool) {
	return slices.BinarySearchFunc(n.children, name, func(child *node, name string) int { return strings.Compare(child.name, name) })
}

// child returns the child with the given name, or nil. n may be nil.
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

// ensure returns the node at a path below n, and creates any nodes that are missing on the way.
func (n *node) ensure(path string) *node {
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		n.flags |= flagDir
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

// walk calls visit for each node below n, whose own path is path. If visit returns false, that node's children are skipped.
func (n *node) walk(path string, visit func(dir string, child *node) bool) {
	for _, child := range n.children {
		if visit(path, child) && len(child.children) > 0 {
			child.walk(safefs.Join(path, child.name), visit)
		}
	}
}

// hasMoreNodesThan reports whether there are more than limit nodes below n.
func (n *node) hasMoreNodesThan(limit int) bool { return n.subtractNodes(limit) < 0 }

// subtractNodes subtracts the number of nodes below n from left. It stops counting once the result is negative.
func (n *node) subtractNodes(left int) int {
	left -= len(n.children)
	for _, child := range n.children {
		if left < 0 {
			break
		}
		left = child.subtractNodes(left)
	}
	return left
}

// holdsRepository reports whether there is a git repository below n.
func (n *node) holdsRepository() bool {
	return slices.ContainsFunc(n.children, func(child *node) bool { return child.has(flagRepository) || child.holdsRepository() })
}
