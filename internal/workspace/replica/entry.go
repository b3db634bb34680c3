package replica

import (
	"crypto/sha256"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Past a limit a path is unread, or the sync fails. Either way nothing is taken for deleted.
const (
	maxPath    = 4000
	maxEntries = 1_000_000
	// maxListing bounds the bytes of all paths in a tree.
	maxListing = 128 << 20
	maxFile    = 4 << 30
	// maxBrought bounds the bytes that one sync writes on the host.
	maxBrought = 16 << 30
	// maxText bounds an ignore file, and maxPacked git's list of refs.
	maxText, maxPacked = 1 << 20, 64 << 20
)

// kind is what is at a path. The numbers are sent and stored.
type kind uint8

const (
	absent kind = iota
	file
	symlink
	directory
	// Nothing is known of what lies at or below one of these.
	ignored
	unread
	maskedFile
	maskedDir
	kinds
)

func (k kind) opaque() bool { return k >= ignored }
func (k kind) masked() bool { return k >= maskedFile }

type digest = [sha256.Size]byte

// A version is all that is compared. The sum of a symlink is that of its text.
type version struct {
	kind kind
	mode uint16
	sum  digest
	// mtime is in nanoseconds. It is 0 for all but a plain file, and wherever the first release has listed one.
	mtime int64
}

// content leaves out what is nobody's work, and so never makes a conflict: a file's time and a directory's mode.
func (v version) content() version {
	v.mtime = 0
	if v.kind == directory {
		v.mode = 0
	}
	return v
}

// standIn returns what the sandbox is given for a version, which for a masked one is empty.
func (v version) standIn() version {
	switch v.kind {
	case maskedFile:
		return version{kind: file, mode: 0o644, sum: sha256.Sum256(nil)}
	case maskedDir:
		return version{kind: directory}
	}
	return v
}

// A stamp changes whenever a file does. The zero stamp is that of no file.
type stamp struct{ inode, size, modified, changed uint64 }

func stampOf(info safefs.Info) stamp {
	return stamp{info.Inode, uint64(info.Size), uint64(info.Mtime), uint64(info.Ctime)}
}

func (s *stamp) fields() [4]*uint64 { return [...]*uint64{&s.inode, &s.size, &s.modified, &s.changed} }

// An entry is a version as one side has it.
type entry struct {
	version
	// stamp is zero for a file that could still change under the same one.
	stamp stamp
}

// A listing holds a tree by path from its top.
type listing map[string]entry

// at returns what a listing says of a path, which it need not hold.
func (l listing) at(path string) version {
	for above := path; above != ""; above, _ = safefs.Split(above) {
		e, listed := l[above]
		switch {
		case !listed:
		case above == path:
			return e.version
		case e.kind.opaque():
			return version{kind: e.kind}
		default:
			return version{}
		}
	}
	return version{}
}

func (l listing) set(path string, e entry) {
	if e.kind == absent {
		delete(l, path)
	} else {
		l[path] = e
	}
}

// A pathSet holds paths from the top of a tree, which is itself "".
type pathSet map[string]bool

// holdsAbove reports whether the set has a directory above path.
func (s pathSet) holdsAbove(path string) bool {
	for path != "" {
		path, _ = safefs.Split(path)
		if s[path] {
			return true
		}
	}
	return false
}

func validPath(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." || safefs.IsTempName(name) {
			return false
		}
	}
	return len(path) <= maxPath && !strings.Contains(path, "\x00")
}
