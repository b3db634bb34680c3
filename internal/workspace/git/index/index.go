// Package index reads and writes git's index, the file that lists what is staged. gitformat-index(5) describes it.
//
// An index may be hostile. [Parse] keeps only the data, and drops every cache that git would trust without checking it.
// So the file that [Index.Encode] writes says nothing beyond its entries. Start with [Index] and [Entry].
package index

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// MaxSize bounds the size of an index file, and the total size of its names. It allows about two million files.
	MaxSize = 256 << 20
	// MaxName bounds the name of an entry.
	MaxName = 4096
)

// These are the modes that an entry can have.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeSymlink    = 0o120000
	// ModeGitlink marks a commit of another repository, such as a submodule.
	ModeGitlink = 0o160000
	// ModeDir marks a directory outside a sparse checkout. The entry's name ends in a slash, and its hash names a tree.
	ModeDir = 0o040000
)

// These are the bits of an entry's flags, and of the extended flags that may follow them.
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
	// statSize is the size of the ten 32-bit numbers at the start of an entry.
	statSize = 40
)

// An Index is the content of an index file. An empty one needs only its HashSize.
type Index struct {
	// Entries are sorted by Compare.
	Entries []Entry
	// HashSize is 20 for SHA-1, and 32 for SHA-256.
	HashSize int
	// Version is the version of the file format. Encode keeps version 4. Otherwise it writes 2, or 3 if an entry needs
	// extended flags.
	Version int
	// Sparse is set if the index may contain entries of ModeDir.
	Sparse bool
	// ResolveUndo is the raw REUC extension: the resolved conflicts that `git checkout -m` can recreate. All names in
	// it pass SafeName.
	ResolveUndo string

	// cacheTree is the raw TREE extension. trees is the set of its hashes, which HasTree builds on first use.
	cacheTree string
	trees     map[string]bool
}

// An Entry is one staged file, or one side of a conflict.
type Entry struct {
	// Name is the path from the top of the working tree. Hash is the object name in raw bytes, not in hex.
	Name, Hash string
	Mode       uint32
	// Stage is 0, or 1 to 3 in a conflict.
	Stage                                  uint8
	SkipWorktree, IntentToAdd, AssumeValid bool
	Stat                                   Stat
}

// A Stat is the file metadata that git caches to detect changes. If it is zero, git reads the file to compare it.
type Stat struct {
	CtimeSec, CtimeNsec, MtimeSec, MtimeNsec uint32
	Dev, Ino, UID, GID, Size                 uint32
}

// StatOf returns the metadata that git would cache for a file.
func StatOf(st *unix.Stat_t) Stat {
	size := uint32(st.Size)
	if size == 0 && st.Size != 0 {
		size = 1 << 31 // Git gives size 0 a special meaning, so it stores this value for a multiple of 4 GiB.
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

// SafeName reports whether a path stays inside the working tree and outside every .git, on any file system. The path
// may end in one slash, as the name of a sparse directory does. Parse leaves this check to its caller.
func SafeName(name string) bool {
	if len(name) > MaxName || strings.IndexByte(name, 0) >= 0 {
		return false
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(name, "/"), "/") {
		if part == "" {
			return false
		}
		// Windows, which may share the disk, also treats a backslash as a separator.
		for piece := range strings.SplitSeq(part, `\`) {
			if isReserved(piece) {
				return false
			}
		}
	}
	return true
}

// isReserved reports whether any file system treats a name as ".", ".." or ".git".
func isReserved(name string) bool {
	if name == "" {
		return false
	}
	mayBeReserved := name[0] == '.' || name[0] == 'g' || name[0] == 'G' || name[0] >= 0x80
	if !mayBeReserved {
		return false
	}
	name = strings.Map(dropIgnorable, name)
	if name == "." || name == ".." {
		return true
	}
	// NTFS ignores a stream name after a colon and trailing dots and spaces. It also gives .git the short name GIT~1.
	name, _, _ = strings.Cut(name, ":")
	name = strings.ToUpper(strings.TrimRight(name, ". "))
	return name == ".GIT" || name == "GIT~1"
}

// dropIgnorable is a function for strings.Map. It drops the invisible characters that HFS+ and case-folding ext4 ignore
// when they compare names.
func dropIgnorable(r rune) rune {
	if r >= 0x80 && unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
		return -1
	}
	return r
}

// checksum returns the raw SHA-1 or SHA-256 of data, depending on hashSize.
func checksum(data []byte, hashSize int) string {
	if hashSize == sha256.Size {
		sum := sha256.Sum256(data)
		return string(sum[:])
	}
	sum := sha1.Sum(data)
	return string(sum[:])
}
