package replica

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// A role says how a path in a git directory travels. It follows from the path alone, so the host takes nobody's word for it.
type role uint8

const (
	plain role = iota
	// An object's name stands for its content, so it is never compared, replaced or taken from the host.
	object
	// A ref is listed as a file of its own even when it is packed, so that the two sides can move different ones.
	ref
	packedRefs
	// An index is compared by what is staged.
	index
	// Of a trace, such as a reflog, the host's version wins a conflict.
	trace
	// A passing file is a lock or a cache, and stays where it is.
	passing
)

// locked reports whether git writes such a file through NAME.lock.
func (r role) locked() bool { return r == ref || r == index }

// inGit splits a path at the innermost git directory that holds it. rest is empty if there is none.
func (s scope) inGit(path string) (gitDir, rest string) {
	if !s.git {
		i := strings.Index("/"+path, "/.git/")
		if i < 0 {
			return "", ""
		}
		gitDir, path = path[:i+len(".git")], path[i+len(".git/"):]
	}
	nested, rest := git.CutNestedDir(path)
	if nested == "" {
		return gitDir, rest
	}
	return join(gitDir, nested), rest
}

func (s scope) role(path string) role {
	_, rest := s.inGit(path)
	switch {
	case rest == "":
		return plain
	case git.IsDisposable(rest):
		return passing
	case git.IsImmutable(rest):
		return object
	case strings.HasPrefix(rest, "refs/"), rest == "HEAD":
		return ref
	case rest == "packed-refs":
		return packedRefs
	case rest == "index":
		return index
	case git.IsTrace(rest):
		return trace
	}
	return plain
}

// yields reports whether the sandbox's version of a path is nobody's work.
func (s scope) yields(path string) bool {
	_, rest := s.inGit(path)
	return s.role(path) == trace || strings.HasPrefix(rest, "refs/remotes/")
}

// packedIn returns the content that each packed ref of a git directory would have as a file of its own.
func (s *side) packedIn(gitDir string) (map[string]string, error) {
	text, err := s.packedText(gitDir)
	refs, ok := git.ParsePackedRefs(text)
	if err == nil && !ok {
		err = errGarbled
	}
	for name := range refs {
		refs[name] += "\n"
	}
	return refs, err
}

func (s *side) packedText(gitDir string) (string, error) {
	data, err := regular.Read(s.open, join(gitDir, "packed-refs"), maxPacked)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(data), err
}

// packedRef returns the content of a ref that has no file, or "". The file is read again only if it has changed.
func (s *side) packedRef(path string) (string, error) {
	gitDir, name := s.inGit(path)
	st, err := s.lstat(join(gitDir, "packed-refs"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err == nil && stampOf(&st) != s.packedStamp {
		s.packedStamp = stamp{}
		if s.packed, err = s.packedIn(gitDir); err == nil {
			s.packedStamp = stampOf(&st)
		}
	}
	return s.packed[name], err
}
