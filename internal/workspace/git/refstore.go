package git

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

const (
	symrefPrefix = reftable.SymrefPrefix
	branchPrefix = "refs/heads/"
	// unreadableRef is the value of a ref that is damaged, or half written. It is left alone on both sides.
	unreadableRef = "?"

	// MaxRefSize bounds the name of a ref.
	MaxRefSize    = 1024
	maxPackedRefs = 256 << 20
)

// IsRefName reports whether git accepts a name below refs/. Such a name is also safe as a path.
func IsRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > MaxRefSize || strings.HasSuffix(name, ".") ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.ContainsAny(name, " ~^:?*[\\") || hasControl(name) {
		return false
	}
	for word := range strings.SplitSeq(name, "/") {
		if word == "" || word[0] == '.' || strings.HasSuffix(word, ".lock") {
			return false
		}
	}
	return true
}

func hasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == 0x7f })
}

// isPseudoRef reports whether name is one of the refs beside HEAD that git keeps for an operation.
func isPseudoRef(name string) bool {
	switch name {
	case "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH", "BISECT_HEAD", "BISECT_EXPECTED_REV":
		return true
	}
	return false
}

// isWorktreeRef reports whether each worktree has its own ref of this name.
func isWorktreeRef(name string) bool {
	return !strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "refs/bisect/") ||
		strings.HasPrefix(name, "refs/worktree/") || strings.HasPrefix(name, "refs/rewritten/")
}

func isHexHash(s string, hashSize int) bool {
	return len(s) == 2*hashSize && strings.Trim(s, "0123456789abcdef") == ""
}

func isNullHash(s string) bool { return strings.Trim(s, "0") == "" }

// parseRefValue returns the value that the content of a loose ref stands for.
func parseRefValue(content string, hashSize int) string {
	content = strings.TrimRight(content, " \t\r\n")
	target, symbolic := strings.CutPrefix(content, symrefPrefix)
	if symbolic && IsRefName(target) || isHexHash(content, hashSize) && !isNullHash(content) {
		return content
	}
	return unreadableRef
}

// IsHash reports whether s names an object, under either kind of hash.
func IsHash(s string) bool { return isHexHash(s, sha1.Size) || isHexHash(s, sha256.Size) }

// ParseLooseRef returns the value in the file of a ref, which is a hash or "ref: NAME", and whether it is one of these.
func ParseLooseRef(content string) (string, bool) {
	value := strings.TrimSpace(content)
	return value, IsHash(value) || SymrefTarget(value) != ""
}

// SymrefTarget returns the ref that the file of a symbolic ref names, or "".
func SymrefTarget(content string) string {
	target, ok := strings.CutPrefix(strings.TrimSpace(content), symrefPrefix)
	if !ok || !IsRefName(target) {
		return ""
	}
	return target
}

// ParsePackedRefs returns the hashes in a packed-refs file by name, and reports whether those are all that it holds.
// The map is nil if the file is damaged. A ref with a bad name is only left out, as git does.
func ParsePackedRefs(data string) (refs map[string]string, complete bool) {
	refs, complete = map[string]string{}, true
	afterRef := false
	for line := range strings.Lines(data) {
		line, whole := strings.CutSuffix(line, "\n")
		hash, name, _ := strings.Cut(line, " ")
		switch {
		case !whole:
			return nil, false
		case IsHash(hash) && IsRefName(name):
			refs[name], afterRef = hash, true
		case IsHash(hash):
			complete, afterRef = false, true
		case !afterRef && strings.HasPrefix(line, "# pack-refs with:"):
		case !afterRef || !strings.HasPrefix(line, "^") || !IsHash(line[1:]):
			return nil, false
		}
	}
	return refs, complete
}

// parsePackedRefs returns the values in the packed-refs file of a repository with this kind of hash.
func parsePackedRefs(data string, hashSize int) (map[string]string, error) {
	refs, _ := ParsePackedRefs(data)
	if refs == nil {
		return nil, errors.New("packed-refs is damaged")
	}
	for name, hash := range refs {
		refs[name] = parseRefValue(hash, hashSize)
	}
	return refs, nil
}

// WithoutPackedRefs returns a packed-refs file less some refs.
func WithoutPackedRefs(data string, drop map[string]bool) string {
	var out strings.Builder
	dropping := false
	for line := range strings.Lines(data) {
		if line[0] != '^' {
			_, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			dropping = drop[name]
		}
		if !dropping {
			out.WriteString(line)
		}
	}
	return out.String()
}

// A refStore is the refs of one side of a git directory, whether they are loose, packed or in a reftable.
type refStore struct {
	dir      *folder
	hashSize int
	// values holds HEAD, the pseudo-refs and all below refs/. The value of the stash is its whole list.
	values map[string]string
	// stack is nil unless the refs are in a reftable.
	stack *reftable.Stack

	packed      map[string]string
	packedStamp string
}

func readRefs(s *side, hashSize int) (*refStore, error) {
	r := &refStore{dir: s.folder, hashSize: hashSize, values: map[string]string{}}
	if s.reftable {
		if err := r.readStack(); err != nil {
			return nil, err
		}
		for name := range r.stack.Refs {
			if name == "HEAD" || isPseudoRef(name) || IsRefName(name) {
				r.values[name] = r.current(name)
			}
		}
		return r, nil
	}
	// Git packs a ref before it removes the loose file, so in this order none is missed.
	for _, name := range s.looseRefs {
		if name == "HEAD" || isPseudoRef(name) || IsRefName(name) {
			if value := r.loose(name); value != "" {
				r.values[name] = value
			}
		}
	}
	if err := r.readPacked(); err != nil {
		return nil, err
	}
	for name, value := range r.packed {
		if r.values[name] == "" {
			r.values[name] = value
		}
	}
	if tip := r.values[stashRef]; tip != "" {
		r.values[stashRef] = r.stashList(tip)
	}
	return r, nil
}

// refsIn reads the refs of a git directory that has not been surveyed.
func refsIn(dir *folder, hashSize int) (*refStore, error) {
	s, err := surveySide(dir, nil)
	if err != nil {
		return nil, err
	}
	return readRefs(s, hashSize)
}

func (r *refStore) readStack() (err error) {
	r.stack, err = reftable.Read(func(name string) ([]byte, error) {
		data, _, err := r.dir.readStat("reftable/"+name, reftable.MaxSize)
		return data, err
	}, r.hashSize)
	if isAbsent(err) {
		return r.dir.wrap("reftable", errBusy)
	}
	return err
}

func (r *refStore) readPacked() error {
	stamp := r.dir.stampOf("packed-refs")
	if stamp == r.packedStamp {
		return nil
	}
	data, err := r.dir.text("packed-refs", maxPackedRefs)
	if err == nil {
		r.packed, err = parsePackedRefs(data, r.hashSize)
	}
	if err == nil {
		r.packedStamp = stamp
	}
	return err
}

func (r *refStore) loose(name string) string {
	data, _, err := r.dir.readStat(name, maxLineFile)
	if err == nil {
		return parseRefValue(string(data), r.hashSize)
	} else if isAbsent(err) || r.dir.hasDir(name) {
		return ""
	}
	return unreadableRef
}

// current returns the value that a ref has now. For a reftable, that is as of readStack.
func (r *refStore) current(name string) string {
	var value string
	if r.stack != nil {
		if value = r.stack.Refs[name]; value != "" {
			value = parseRefValue(value, r.hashSize)
		}
	} else if value = r.loose(name); value == "" {
		if r.readPacked() != nil {
			return unreadableRef
		}
		value = r.packed[name]
	}
	if name == stashRef && value != "" {
		return r.stashList(value)
	}
	return value
}

// tips returns the objects that the refs whose names have a prefix point to.
func (r *refStore) tips(prefix string) []string {
	var tips []string
	for name, value := range r.values {
		if tip := refTip(name, value); strings.HasPrefix(name, prefix) && isHexHash(tip, r.hashSize) {
			tips = append(tips, tip)
		}
	}
	return tips
}

// readTail returns the last whole lines of a file, within limit bytes.
func (f *folder) readTail(name string, limit int64) (string, error) {
	file, st, err := f.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	start := max(st.Size-limit, 0)
	data, err := io.ReadAll(io.NewSectionReader(file, start, limit))
	tail := string(data)
	if start > 0 {
		_, tail, _ = strings.Cut(tail, "\n")
	}
	return tail[:strings.LastIndexByte(tail, '\n')+1], err
}
