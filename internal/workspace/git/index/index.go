// Package index reads and writes git's index, the file that lists what is staged. gitformat-index(5) describes it.
//
// An index may be hostile. Parse keeps only what is data, and drops every cache that git would believe unchecked,
// so what Encode writes means no more than its entries say.
package index

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// MaxSize bounds an index file, and the sum of the names in it. That is some two million files.
	MaxSize = 256 << 20
	// MaxName bounds the name of an entry.
	MaxName = 4096
)

// The modes that an entry can have.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeSymlink    = 0o120000
	// ModeGitlink marks a commit of another repository.
	ModeGitlink = 0o160000
	// ModeDir marks a directory outside a sparse checkout. Its name ends in a slash, and its hash is a tree's.
	ModeDir = 0o040000
)

// The bits in an entry's flags, and in the extended flags that may follow them.
const (
	flagAssumeValid  = 0x8000
	flagExtended     = 0x4000
	stageShift       = 12
	nameSizeMask     = 0x0fff
	flagSkipWorktree = 0x4000
	flagIntentToAdd  = 0x2000
)

const (
	signature  = "DIRC"
	headerSize = 12
	// statSize covers the ten numbers with which an entry begins.
	statSize = 40
)

// An Index is the content of an index file. An empty one needs only its HashSize.
type Index struct {
	// Entries are sorted by Compare.
	Entries []Entry
	// HashSize is 20 for SHA-1, and 32 for SHA-256.
	HashSize int
	// Version is the format. Encode keeps 4, and otherwise picks the lower of 2 and 3 that will do.
	Version int
	// Sparse says that the index may hold entries of ModeDir.
	Sparse bool
	// ResolveUndo is the record of resolved conflicts that `git checkout -m` uses, as stored. Its names are all safe.
	ResolveUndo string

	// cacheTree is the extension as it was read, and trees the hashes in it, once HasTree has asked.
	cacheTree string
	trees     map[string]bool
}

// An Entry is one staged file, or one side of a conflict.
type Entry struct {
	// Name is the path from the top of the worktree. Hash holds raw bytes.
	Name, Hash string
	Mode       uint32
	// Stage is 0, or 1 to 3 in a conflict.
	Stage                                  uint8
	SkipWorktree, IntentToAdd, AssumeValid bool
	Stat                                   Stat
}

// A Stat is what git remembers of a file, to tell that it has not changed. With the zero Stat, git reads the file.
type Stat struct {
	CtimeSec, CtimeNsec, MtimeSec, MtimeNsec uint32
	Dev, Ino, UID, GID, Size                 uint32
}

// StatOf returns what git would remember of a file.
func StatOf(st *unix.Stat_t) Stat {
	size := uint32(st.Size)
	if size == 0 && st.Size != 0 {
		size = 1 << 31 // A size of 0 has a meaning of its own, so git stores this for a multiple of 4 GiB.
	}
	return Stat{
		CtimeSec: uint32(st.Ctim.Sec), CtimeNsec: uint32(st.Ctim.Nsec),
		MtimeSec: uint32(st.Mtim.Sec), MtimeNsec: uint32(st.Mtim.Nsec),
		Dev: uint32(st.Dev), Ino: uint32(st.Ino), UID: st.Uid, GID: st.Gid, Size: size,
	}
}

// Compare orders entries as an index does: by name, and then by stage.
func Compare(a, b Entry) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Stage, b.Stage))
}

// Find returns the position of the first entry with a name, or where one would go, and whether there is one.
func (x *Index) Find(name string) (int, bool) {
	return slices.BinarySearchFunc(x.Entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
}

// SafeName reports whether a name stays within the worktree and out of every .git, on any file system.
// It may end in one slash, as that of a sparse directory does. Parse leaves this check to its caller.
func SafeName(name string) bool {
	if len(name) > MaxName || strings.IndexByte(name, 0) >= 0 {
		return false
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(name, "/"), "/") {
		if part == "" {
			return false
		}
		// Windows, which may share the disk, also divides a path at a backslash.
		for piece := range strings.SplitSeq(part, `\`) {
			if isReserved(piece) {
				return false
			}
		}
	}
	return true
}

// isReserved reports whether some file system takes a name for ".", ".." or ".git".
func isReserved(name string) bool {
	if name == "" || name[0] != '.' && name[0] != 'g' && name[0] != 'G' && name[0] < 0x80 {
		return false
	}
	name = strings.Map(dropIgnorable, name)
	if name == "." || name == ".." {
		return true
	}
	// NTFS ignores a stream's name and trailing dots and spaces, and gives .git a short name.
	name, _, _ = strings.Cut(name, ":")
	name = strings.ToUpper(strings.TrimRight(name, ". "))
	return name == ".GIT" || name == "GIT~1"
}

// dropIgnorable removes the invisible characters that HFS+ and casefolded ext4 pass over when they compare names.
func dropIgnorable(r rune) rune {
	if r >= 0x80 && unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
		return -1
	}
	return r
}

func checksum(data []byte, hashSize int) string {
	if hashSize == sha256.Size {
		sum := sha256.Sum256(data)
		return string(sum[:])
	}
	sum := sha1.Sum(data)
	return string(sum[:])
}
