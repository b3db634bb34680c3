package index

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// maxCachedTrees bounds the directories in a cache tree. Git computes the trees of any others itself.
const maxCachedTrees = 1 << 20

// HasTree reports whether the cache tree of the parsed file contains a raw hash. If it does, the repository that the
// index came from has that tree object. HasTree is not safe for concurrent use.
func (x *Index) HasTree(hash string) bool {
	if x.trees == nil {
		x.trees = cachedHashes(x.cacheTree, x.HashSize)
	}
	return x.trees[hash]
}

// cachedHashes returns the hashes in a TREE extension. Its records have the form "NAME\0ENTRIES SUBTREES\nHASH". A
// record whose ENTRIES is -1 has no hash.
func cachedHashes(src string, hashSize int) map[string]bool {
	hashes := map[string]bool{}
	for len(hashes) < maxCachedTrees {
		_, rest, _ := strings.Cut(src, "\x00")
		counts, rest, _ := strings.Cut(rest, "\n")
		if len(rest) < hashSize {
			break
		}
		if !strings.HasPrefix(counts, "-") {
			hashes[rest[:hashSize]] = true
			rest = rest[hashSize:]
		}
		src = rest
	}
	return hashes
}

// A cachedTree is one directory in a cache tree. Its hash is "" if git must compute the hash itself.
type cachedTree struct {
	name, hash string
	entries    int
	subtrees   []cachedTree
}

// A treeBuilder computes a cache tree from sorted index entries.
type treeBuilder struct {
	hashSize int
	exists   func(hash string) bool
	count    int
	// pending holds the partial content of each tree object that is being built, innermost last. object is scratch
	// space.
	pending, object []byte
}

// build returns the tree of a directory, given all the entries below it. The first skip bytes of each entry's name are
// the directory's path.
func (b *treeBuilder) build(entries []Entry, name string, skip int) cachedTree {
	tree := cachedTree{name: name, entries: len(entries)}
	start := len(b.pending)
	valid := true
	for len(entries) > 0 {
		entry := &entries[0]
		child, _, isDir := strings.Cut(entry.Name[skip:], "/")
		if !isDir {
			valid = valid && entry.Stage == 0 && !entry.IntentToAdd
			b.addToTree(entry.Mode, child, entry.Hash)
			entries = entries[1:]
			continue
		}
		b.count++
		if b.count > maxCachedTrees {
			valid = false
			break
		}
		prefix := entry.Name[:skip+len(child)+1]
		size := 1
		for size < len(entries) && strings.HasPrefix(entries[size].Name[skip:], prefix[skip:]) {
			size++
		}
		subtree := cachedTree{name: child, hash: entry.Hash, entries: 1} // A sparse directory's entry already names its tree.
		if entry.Name != prefix {
			subtree = b.build(entries[:size], child, len(prefix))
		}
		valid = valid && subtree.hash != ""
		b.addToTree(ModeDir, child, subtree.hash)
		tree.subtrees = append(tree.subtrees, subtree)
		entries = entries[size:]
	}
	if valid {
		tree.hash = b.existingHash(b.pending[start:])
	}
	b.pending = b.pending[:start]
	return tree
}

// addToTree appends one entry to the tree object that is being built.
func (b *treeBuilder) addToTree(mode uint32, name, hash string) {
	b.pending = append(strconv.AppendUint(b.pending, uint64(mode), 8), ' ')
	b.pending = append(append(b.pending, name...), 0)
	b.pending = append(b.pending, hash...)
}

// existingHash returns the hash of the tree object with this content, or "" if the repository lacks it.
func (b *treeBuilder) existingHash(content []byte) string {
	b.object = strconv.AppendInt(append(b.object[:0], "tree "...), int64(len(content)), 10)
	b.object = append(append(b.object, 0), content...)
	hash := checksum(b.object, b.hashSize)
	if !b.exists(hash) {
		return ""
	}
	return hash
}

// appendTo appends the records of t and its subtrees, in the format of the TREE extension.
func (t *cachedTree) appendTo(out []byte) []byte {
	entries := t.entries
	if t.hash == "" {
		entries = -1
	}
	out = append(append(out, t.name...), 0)
	out = append(strconv.AppendInt(out, int64(entries), 10), ' ')
	out = append(strconv.AppendInt(out, int64(len(t.subtrees)), 10), '\n')
	out = append(out, t.hash...)
	// Git sorts subtrees by the length of their names first, and is slow to read any other order.
	slices.SortFunc(t.subtrees, func(a, b cachedTree) int {
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), strings.Compare(a.name, b.name))
	})
	for i := range t.subtrees {
		out = t.subtrees[i].appendTo(out)
	}
	return out
}
