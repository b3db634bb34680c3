// Package gitref reads and edits git's refs without git, in a repository that a sandbox may have written.
package gitref

import (
	"path/filepath"
	"strings"
)

// MaxSize bounds the name of a ref, and its file.
const MaxSize = 1024

// ValidName reports whether name is a ref's, and safe as a path in a git directory.
func ValidName(name string) bool {
	return strings.HasPrefix(name, "refs/") && len(name) < MaxSize && filepath.Clean(name) == name && !strings.HasSuffix(name, ".lock") &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' })
}

// IsHash reports whether s names an object.
func IsHash(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// ParsePacked returns the values in a packed-refs file by name, and reports whether all of it made sense.
func ParsePacked(data string) (map[string]string, bool) {
	refs := map[string]string{}
	for line := range strings.Lines(data) {
		line, whole := strings.CutSuffix(line, "\n")
		switch hash, name, _ := strings.Cut(line, " "); {
		case !whole:
			return nil, false
		case IsHash(hash) && ValidName(name):
			refs[name] = hash
		case len(refs) == 0 && strings.HasPrefix(line, "# pack-refs with:"):
		case len(refs) == 0 || !strings.HasPrefix(line, "^") || !IsHash(line[1:]):
			return nil, false
		}
	}
	return refs, true
}

// WithoutPacked returns a packed-refs file less the refs that drop picks.
func WithoutPacked(data string, drop func(name string) bool) string {
	var out strings.Builder
	dropping := false
	for line := range strings.Lines(data) {
		if line[0] != '^' {
			_, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
			dropping = drop(name)
		}
		if !dropping {
			out.WriteString(line)
		}
	}
	return out.String()
}
