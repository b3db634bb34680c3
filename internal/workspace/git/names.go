package git

import (
	"path"
	"slices"
	"strings"
)

// This file tells what a file is by its slash path from its git directory, for code that copies git's files as they are.

func hasAnyPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// IsLock reports whether a file only says that some git is at work. One that is put back later stops git, or is litter.
func IsLock(name string) bool {
	return strings.HasSuffix(name, ".lock") || name == "gc.pid" || strings.HasPrefix(name, "objects/pack/tmp_")
}

// IsDisposable reports whether git does as well without a file: it is a lock, a temporary file or a cache.
func IsDisposable(name string) bool {
	_, base := path.Split(name)
	return IsLock(name) || strings.HasPrefix(name, "objects/") && hasAnyPrefix(base, "tmp_", ".tmp-") ||
		hasAnyPrefix(name, "gc.log", "lfs/tmp", "objects/info/commit-graph", "objects/info/packs", "objects/pack/multi-pack-index")
}

// IsControl reports whether a path is config or a hook, or leads git to another directory.
func IsControl(name string) bool {
	return hasAnyPrefix(name+"/", "hooks/") || hasWord(" config config.worktree commondir "+alternatesFile+" ", name)
}

// DescribesObjects reports whether a file lies among the objects, and must match the set of them.
func DescribesObjects(name string) bool {
	return hasAnyPrefix(name, "objects/info/", "objects/pack/multi-pack-index")
}

// InObjectStore reports whether a path is, or lies in, the store of git, Git LFS or git-annex.
func InObjectStore(name string) bool { return hasAnyPrefix(name+"/", "objects/", "lfs/", "annex/") }

// IsImmutable reports whether git never writes other content under a file's name.
func IsImmutable(name string) bool {
	return strings.HasPrefix(name, "objects/") && !strings.HasPrefix(name, "objects/info/") || hasAnyPrefix(name, lfsDir+"/", "sharedindex.") ||
		strings.HasPrefix(name, "reftable/") && strings.HasSuffix(name, ".ref")
}

// IsTrace reports whether a file only tells what git did last, and so holds nobody's work. The log of the stash does hold work.
func IsTrace(name string) bool {
	return name != "logs/"+stashRef && hasAnyPrefix(name, "logs/", "FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "info/refs")
}

// InNestedDir reports whether a path lies among the git directories of submodules and linked worktrees.
func InNestedDir(name string) bool { return hasAnyPrefix(name, "modules/", "worktrees/") }

// CutNestedDir splits a file's path at the git directory of the submodule or linked worktree that holds it. dir is "" if none does.
func CutNestedDir(name string) (dir, rest string) {
	if !InNestedDir(name) {
		return "", name
	}
	// A submodule's name can have any number of parts.
	parts := strings.Split(name, "/")
	i := min(2, len(parts)-1)
	for i < len(parts)-1 && !hasWord(" objects refs logs reftable lfs hooks info ", parts[i]) {
		i++
	}
	return strings.Join(parts[:i], "/"), strings.Join(parts[i:], "/")
}

// ParsePathFile returns the absolute path that a commondir or gitdir file in dir names, or "". It looks at no file.
func ParsePathFile(dir, content string) string {
	target := strings.TrimRight(content, "\r\n")
	if target == "" || hasControl(target) {
		return ""
	}
	return resolveFrom(dir, target)
}

// ParseGitFile is ParsePathFile for a .git file.
func ParseGitFile(dir, content string) string {
	target, ok := strings.CutPrefix(content, gitFilePrefix)
	if !ok {
		return ""
	}
	return ParsePathFile(dir, target)
}

// IsBare reports whether the text of a config says that its repository has no worktree of its own.
func IsBare(config string) bool { return isTrue(LastValue(ParseConfig(config), "core.bare")) }
