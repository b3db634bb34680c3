package replica

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// Carrying says which of the files that git ignores travel. The numbers are sent.
type Carrying uint8

const (
	// NoIgnored is the only one that a pod of the first release knows.
	NoIgnored Carrying = iota
	// NoBuilds leaves out dependency and build directories.
	NoBuilds
	// NoDependencies leaves out dependency directories, and those that a Tree names as the sandbox's own.
	NoDependencies
)

// A scope says what belongs to a tree. Both sides go by the host's.
type scope struct {
	// only, if set, is the one name that does.
	only string
	// ignores is in the syntax of .gitignore. A project's own such files count too.
	ignores      string
	project, git bool
	carries      Carrying
	// tracked holds the paths that count although they are ignored, and the directories above them. It only grows.
	tracked pathSet
	own     pathSet
}

// A scopeKey is the part of a scope that can change while a sandbox runs.
type scopeKey struct {
	ignores string
	tracked int
}

func (s scope) key() scopeKey { return scopeKey{s.ignores, len(s.tracked)} }

// leavesOut reports whether a path that is ignored stays on its own side.
func (s scope) leavesOut(path string, isDir bool) bool {
	if s.tracked[path] {
		return false
	} else if s.carries == NoIgnored || s.own[path] || s.own.holdsAbove(path) {
		return true
	}
	if !isDir {
		path, _ = safefs.Split(path)
	}
	return slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool {
		return rules.IsDependency(name) || s.carries == NoBuilds && rules.IsBuild(name)
	})
}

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
	return safefs.Join(gitDir, nested), rest
}

// outerGitDir returns the outermost git directory above a path that lies in one.
func (s scope) outerGitDir(path string) string {
	if s.git {
		return ""
	}
	return path[:strings.Index("/"+path, "/.git/")+len(".git")]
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
