package checkpoint

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
)

// Kind is what is at a path. The numbers are stored.
type Kind uint8

// The kinds.
const (
	Absent Kind = iota
	Regular
	Symlink
	Directory
	// Special is a FIFO, a socket or a device.
	Special
	// Unread is masked, past a limit, or could not be read.
	Unread
	// reference is a git ref, loose or packed, at the path that it would have if it were loose.
	reference
)

func (k Kind) String() string {
	return [...]string{"absent", "file", "symlink", "directory", "special", "unread", "ref"}[k]
}

// A role says how a path is taken back. The numbers are stored.
type role uint8

const (
	work role = iota
	// workTop is the top of a repository's files, where ignore rules start anew.
	workTop
	// gitControl is what makes git run commands or look elsewhere: config, hooks, links.
	gitControl
	gitTop
	gitState
	// gitObject is put back if it is missing or damaged, and removed only with its repository.
	gitObject
	// gitForeign is the branch of a worktree elsewhere. It is put back only if it is missing.
	gitForeign
)

type digest [sha256.Size]byte

// An entry is one path: from the workspace's top, or absolute in a git directory outside it.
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

// A stamp changes when a file does. A sandbox can set mtime, but not ctime. It is zero where it proves nothing.
type stamp struct{ inode, mtime, ctime uint64 }

func (e *entry) same(o *entry) bool {
	return e.kind == o.kind && e.mode == o.mode && e.sum == o.sum && (e.kind == Directory || e.kind == Absent || e.text == o.text)
}

func (e *entry) append(to []byte, stamped bool) []byte {
	to = append(to, byte(e.kind), byte(e.role))
	for _, n := range [...]int64{int64(e.mode), e.size, int64(len(e.path)), int64(len(e.text))} {
		to = binary.AppendUvarint(to, uint64(n))
	}
	to = append(append(to, e.path...), e.text...)
	if e.kind == Regular {
		to = append(to, e.sum[:]...)
	}
	if stamped {
		for _, n := range [...]uint64{e.stamp.inode, e.stamp.mtime, e.stamp.ctime} {
			to = binary.LittleEndian.AppendUint64(to, n)
		}
	}
	return to
}

var errDamaged = errors.New("its stored content is damaged")

// decode reads what append wrote.
func decode(to []entry, data []byte, stamped bool) ([]entry, error) {
	all := string(data)
	for len(data) > 0 {
		if len(data) < 2 || Kind(data[0]) > reference || role(data[1]) > gitForeign {
			return nil, errDamaged
		}
		e := entry{kind: Kind(data[0]), role: role(data[1])}
		data = data[2:]
		var n [4]uint64
		for i := range n {
			var size int
			if n[i], size = binary.Uvarint(data); size <= 0 || n[i] > 1<<60 {
				return nil, errDamaged
			}
			data = data[size:]
		}
		need := n[2] + n[3]
		if e.kind == Regular {
			need += sha256.Size
		}
		if stamped {
			need += 24
		}
		if need > uint64(len(data)) || n[0] > 0o7777 {
			return nil, errDamaged
		}
		rest := all[len(all)-len(data):]
		e.mode, e.size, e.path, e.text = uint16(n[0]), int64(n[1]), rest[:n[2]], rest[n[2]:n[2]+n[3]]
		tail := data[n[2]+n[3] : need]
		if e.kind == Regular {
			tail = tail[copy(e.sum[:], tail):]
		}
		if le := binary.LittleEndian; stamped {
			e.stamp = stamp{le.Uint64(tail), le.Uint64(tail[8:]), le.Uint64(tail[16:])}
		}
		to, data = append(to, e), data[need:]
	}
	return to, nil
}

// comparePaths orders a directory just before all that it holds.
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

// A listing holds entries in the order of comparePaths. The workspace's top is "".
type listing []entry

func (l listing) sort() {
	slices.SortFunc(l, func(a, b entry) int { return comparePaths(a.path, b.path) })
}

// find returns nil if there is no such entry.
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

// under reports whether path is dir or lies below it.
func under(dir, path string) bool {
	if dir == "" {
		return !strings.HasPrefix(path, "/")
	}
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
