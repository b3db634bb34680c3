package git

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

const (
	symrefPrefix = reftable.SymrefPrefix
	branchPrefix = "refs/heads/"
	// unreadableRef is the value of a ref that is damaged or only partly written. Such a ref is left alone on both
	// sides.
	unreadableRef = "?"

	// MaxRefSize bounds the name of a ref.
	MaxRefSize    = 1024
	maxPackedRefs = 256 << 20
)

// IsRefName reports whether name starts with refs/ and follows git-check-ref-format(1). Such a name is also safe as a
// path.
func IsRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > MaxRefSize || strings.HasSuffix(name, ".") {
		return false
	}
	if strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.ContainsAny(name, " ~^:?*[\\") || hasControl(name) {
		return false
	}
	for word := range strings.SplitSeq(name, "/") {
		if word == "" || word[0] == '.' || strings.HasSuffix(word, ".lock") {
			return false
		}
	}
	return true
}

// isBranchName reports whether name is the valid full name of a branch.
func isBranchName(name string) bool { return strings.HasPrefix(name, branchPrefix) && IsRefName(name) }

// isPseudoRef reports whether name is one of the refs next to HEAD that git uses during an operation.
func isPseudoRef(name string) bool {
	switch name {
	case "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH", "BISECT_HEAD", "BISECT_EXPECTED_REV":
		return true
	}
	return false
}

// isWorktreeRef reports whether name is a per-worktree ref, which is not shared through the common directory.
func isWorktreeRef(name string) bool {
	return !strings.HasPrefix(name, "refs/") || strings.HasPrefix(name, "refs/bisect/") ||
		strings.HasPrefix(name, "refs/worktree/") || strings.HasPrefix(name, "refs/rewritten/")
}

// isHexHash reports whether s is hashSize bytes in lower-case hex.
func isHexHash(s string, hashSize int) bool {
	return len(s) == 2*hashSize && strings.Trim(s, "0123456789abcdef") == ""
}

func isNullHash(s string) bool { return strings.Trim(s, "0") == "" }

// IsHash reports whether s is a full object name in hex, for either SHA-1 or SHA-256.
func IsHash(s string) bool { return isHexHash(s, sha1.Size) || isHexHash(s, sha256.Size) }

// parseRefValue returns the value of a loose ref with this content, which is unreadableRef if the content is invalid.
func parseRefValue(content string, hashSize int) string {
	content = strings.TrimRight(content, " \t\r\n")
	target, symbolic := strings.CutPrefix(content, symrefPrefix)
	isSymref := symbolic && IsRefName(target)
	isObjectName := isHexHash(content, hashSize) && !isNullHash(content)
	if isSymref || isObjectName {
		return content
	}
	return unreadableRef
}

// ParseLooseRef returns the trimmed content of a loose ref, and reports whether it is valid: a hash or "ref: NAME".
func ParseLooseRef(content string) (string, bool) {
	value := strings.TrimSpace(content)
	return value, IsHash(value) || SymrefTarget(value) != ""
}

// SymrefTarget returns the ref that the content of a symbolic ref points to, or "".
func SymrefTarget(content string) string {
	target, ok := strings.CutPrefix(strings.TrimSpace(content), symrefPrefix)
	if !ok || !IsRefName(target) {
		return ""
	}
	return target
}

// ParsePackedRefs returns the hashes in a packed-refs file by ref name, or nil if the file is damaged. Like git, it
// skips a ref with an invalid name. complete is false if it skipped any.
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
			refs[name] = hash
			afterRef = true
		case IsHash(hash):
			complete = false
			afterRef = true
		case !afterRef && strings.HasPrefix(line, "# pack-refs with:"): // This is the header.
		case !afterRef || !strings.HasPrefix(line, "^") || !IsHash(line[1:]):
			// The only other valid line is "^HASH" after a ref, which gives the target of an annotated tag.
			return nil, false
		}
	}
	return refs, complete
}

// parsePackedRefs is like ParsePackedRefs, but gives the value unreadableRef to a ref whose hash is null or has the
// wrong size.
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

// WithoutPackedRefs returns the content of a packed-refs file without the refs in drop.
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
