package checkpoint

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// Kind is the type of file at a path. The numeric values are part of the stored format.
type Kind uint8

// The kinds.
const (
	Absent Kind = iota
	Regular
	Symlink
	Directory
	// Special is a FIFO, a socket or a device.
	Special
	// Unread is a path that is masked, exceeds a limit, or could not be read.
	Unread
	// reference is a git ref, loose or packed, at the path that it would have if it were loose.
	reference
)

func (k Kind) String() string {
	return [...]string{"absent", "file", "symlink", "directory", "special", "unread", "ref"}[k]
}

// A role says how an undo treats a path. The numeric values are part of the stored format, and the code relies on their
// order: the roles up to gitControl are shown to the user as files.
type role uint8

const (
	// workFile is an ordinary path outside any git directory.
	workFile role = iota
	// workTop is the root of a repository's working tree, where the ignore rules start over.
	workTop
	// gitControl is a path that can make git run commands or read other directories: config, hooks and symlinks.
	gitControl
	// gitTop is a git directory itself.
	gitTop
	// gitState is any other path in a git directory, such as the index, a ref or a reflog.
	gitState
	// gitObject is restored if it is missing or damaged, and is removed only with its whole repository.
	gitObject
	// gitForeign is the branch of a worktree outside the workspace. It is restored only if it is missing.
	gitForeign
)

type digest [sha256.Size]byte

// An entry describes one path. The path is relative to the workspace's root, or absolute if it is in a git directory
// outside the workspace.
type entry struct {
	path string
	// text is a link's target, a ref's value, a directory's ignore rules, or why the path is unread.
	text  string
	size  int64
	sum   digest
	stamp stamp
	mode  uint16
	kind  Kind
	role  role
}

// A stamp changes whenever its file does, because a sandbox can set mtime but not ctime. It is zero if it cannot be
// relied on.
type stamp struct{ inode, mtime, ctime uint64 }

func (e *entry) same(other *entry) bool {
	return e.kind == other.kind && e.mode == other.mode && e.sum == other.sum && (e.kind == Directory || e.kind == Absent || e.text == other.text)
}

// An entryFormat says whether encoded entries include their stamps. The cache has them, and a snapshot's lists do not.
type entryFormat bool

const (
	withStamps    entryFormat = true
	withoutStamps entryFormat = false
)

// appendTo appends the stored form of e: the kind and role as bytes; the mode, size, length of path and
// length of text as varints; the path and text; the digest of a Regular file; and optionally the stamp.
func (e *entry) appendTo(to []byte, format entryFormat) []byte {
	to = append(to, byte(e.kind), byte(e.role))
	for _, n := range [...]int64{int64(e.mode), e.size, int64(len(e.path)), int64(len(e.text))} {
		to = binary.AppendUvarint(to, uint64(n))
	}
	to = append(append(to, e.path...), e.text...)
	if e.kind == Regular {
		to = append(to, e.sum[:]...)
	}
	if format == withStamps {
		for _, n := range [...]uint64{e.stamp.inode, e.stamp.mtime, e.stamp.ctime} {
			to = binary.LittleEndian.AppendUint64(to, n)
		}
	}
	return to
}

var errDamaged = errors.New("its stored content is damaged")

// decodeEntries parses what appendTo wrote, and appends the entries to the slice to.
func decodeEntries(to []entry, data []byte, format entryFormat) ([]entry, error) {
	all := string(data) // Every path and text is a substring of this one allocation.
	for len(data) > 0 {
		if len(data) < 2 || Kind(data[0]) > reference || role(data[1]) > gitForeign {
			return nil, errDamaged
		}
		item := entry{kind: Kind(data[0]), role: role(data[1])}
		data = data[2:]
		var numbers [4]uint64
		for i := range numbers {
			var size int
			if numbers[i], size = binary.Uvarint(data); size <= 0 || numbers[i] > 1<<60 {
				return nil, errDamaged
			}
			data = data[size:]
		}
		mode, size, pathLen, textLen := numbers[0], numbers[1], numbers[2], numbers[3]
		need := pathLen + textLen
		if item.kind == Regular {
			need += sha256.Size
		}
		if format == withStamps {
			need += 24
		}
		if need > uint64(len(data)) || mode > 0o7777 {
			return nil, errDamaged
		}
		rest := all[len(all)-len(data):]
		item.mode, item.size = uint16(mode), int64(size)
		item.path, item.text = rest[:pathLen], rest[pathLen:pathLen+textLen]
		tail := data[pathLen+textLen : need]
		if item.kind == Regular {
			tail = tail[copy(item.sum[:], tail):]
		}
		if format == withStamps {
			le := binary.LittleEndian
			item.stamp = stamp{le.Uint64(tail), le.Uint64(tail[8:]), le.Uint64(tail[16:])}
		}
		to = append(to, item)
		data = data[need:]
	}
	return to, nil
}

// comparePaths orders paths so that a directory comes immediately before its contents.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return int(a[i]) - int(b[i])
		}
	}
	return len(a) - len(b)
}

// A listing holds entries in the order of comparePaths. The path of the workspace's root is "".
type listing []entry

func (l listing) sort() {
	slices.SortFunc(l, func(a, b entry) int { return comparePaths(a.path, b.path) })
}

// find returns the entry for path, or nil if there is none.
func (l listing) find(path string) *entry {
	low, high := 0, len(l)
	for low < high {
		switch mid := (low + high) / 2; {
		case l[mid].path == path:
			return &l[mid]
		case comparePaths(l[mid].path, path) < 0:
			low = mid + 1
		default:
			high = mid
		}
	}
	return nil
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

// noPath is a directory that contains no valid path. It is the initial value for "the directory being skipped".
const noPath = "/\x00"

// isUnder reports whether path is dir or is inside it. The workspace's root, "", contains every relative path.
func isUnder(dir, path string) bool {
	if dir == "" {
		return !strings.HasPrefix(path, "/")
	}
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
