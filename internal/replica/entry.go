package replica

import (
	"crypto/sha256"
	"strings"

	"golang.org/x/sys/unix"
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

// ownMark is in the name of each file that a sync makes for itself. Those never travel.
const ownMark = ".paddock-sync-"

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

// A version is all that is compared. Only a file has a mode, and the sum of a symlink is that of its text.
type version struct {
	kind kind
	mode uint16
	sum  digest
}

// standIn returns what the sandbox is given for a version, which for a masked one is empty.
func (v version) standIn() version {
	switch v.kind {
	case maskedFile:
		return version{file, 0o644, sha256.Sum256(nil)}
	case maskedDir:
		return version{kind: directory}
	}
	return v
}

// A stamp changes whenever a file does.
type stamp struct{ inode, size, modified, changed uint64 }

func stampOf(st *unix.Stat_t) stamp {
	return stamp{st.Ino, uint64(st.Size), uint64(st.Mtim.Nano()), uint64(st.Ctim.Nano())}
}

type entry struct {
	version
	stamp stamp
	// fresh is set for a file that could still change under the same stamp.
	fresh bool
}

// A listing holds a tree by path from its top.
type listing map[string]entry

// at returns what a listing says of a path, which it need not hold.
func (l listing) at(path string) version {
	for above := path; above != ""; above, _ = split(above) {
		if e, ok := l[above]; ok && above == path {
			return e.version
		} else if ok && e.kind.opaque() {
			return version{kind: e.kind}
		} else if ok {
			break
		}
	}
	return version{}
}

// A pair is what each side had when a path was last dealt with. After a conflict the two differ.
type pair struct {
	near, far version
	// stamp, unless zero, is that of the host's file while it is near.
	stamp stamp
}

type base map[string]pair

func (b base) set(path string, near, far version) {
	if near.kind == absent && far.kind == absent {
		delete(b, path)
	} else if was := b[path]; was.near != near || was.far != far {
		b[path] = pair{near: near, far: far}
	}
}

// forgetConflicts has the host's version count as changed wherever the sandbox has kept another.
func (b base) forgetConflicts() {
	for path, p := range b {
		if p.near != p.far && p.far.kind != absent && !p.near.kind.opaque() {
			b[path] = pair{near: p.far, far: p.far}
		}
	}
}

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func validPath(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return len(path) <= maxPath && !strings.Contains(path, "\x00") && !strings.Contains(path, ownMark)
}
