package git

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// A bare repository that is not named .git, such as a test fixture, passes through the gate as ordinary files. The
// checks in this file keep the sandbox from putting anything in such a repository that would make git on the host run a
// command or write outside it.

// uncheckedInGitDir is the reason for refusing a file that cannot be read or parsed.
const uncheckedInGitDir = "is in a git directory, and cannot be checked"

// LooksLikeHead reports whether git might accept a file or symlink named HEAD, and so treat its directory as a
// repository. When in doubt it returns true. The first 256 bytes of content are enough.
func LooksLikeHead(mode fs.FileMode, content []byte) bool {
	const hexSize = 2 * sha1.Size
	if !mode.IsRegular() {
		return !mode.IsDir()
	}
	// Git reads HEAD as bytes, so it is not decoded here either.
	content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
	isSymref := bytes.HasPrefix(content, []byte("ref:"))
	isDetached := len(content) >= hexSize && len(bytes.Trim(content[:hexSize], "0123456789abcdefABCDEF")) == 0
	return isSymref || isDetached
}

// UnsafeInGitDir returns the reason why a file must not land below a git directory, or "" if it may. The reason is
// already escaped, and reads as the rest of a sentence that starts with the file's name. rel is the slash-separated
// path from the git directory, in lower case.
//
// A directory is always safe in itself, so the caller must check each file in it. read is called only for the few files
// whose content matters.
func UnsafeInGitDir(rel string, mode fs.FileMode, read func() ([]byte, error)) string {
	switch {
	case mode.IsDir():
		return ""
	case !mode.IsRegular():
		return "is a link or a special file in a git directory"
	}
	// Submodules and linked worktrees have git directories of their own below this one. A submodule's name may contain
	// any number of slashes, so every suffix of the path is checked.
	nested := InNestedDir(rel)
	for {
		why := unsafeGitFile(rel, read)
		_, rest, more := strings.Cut(rel, "/")
		if why != "" || !nested || !more {
			return why
		}
		rel = rest
	}
}

// unsafeGitFile is UnsafeInGitDir for a regular file, given its path from the nearest git directory.
func unsafeGitFile(rel string, read func() ([]byte, error)) string {
	switch rel {
	case "config", "config.worktree":
		return unsafeContent(read, unsafeConfigFile)
	case "index":
		return unsafeContent(read, unsafeIndexFile)
	case "reftable/tables.list":
		return unsafeContent(read, unsafeTableList)
	case "commondir", "gitdir", "objects/info/alternates", "objects/info/http-alternates":
		return "leads git to another directory"
	case provenanceKeyFile:
		return "tells paddock which commits are yours"
	case "merge_rr":
		return "names files for git to rewrite"
	}
	first, rest, inDir := strings.Cut(rel, "/")
	direct := inDir && !strings.Contains(rest, "/")
	switch {
	case first == "hooks" && inDir && (!direct || !strings.HasSuffix(rest, ".sample")):
		return "is a git hook"
	case (first == "remotes" || first == "branches") && direct:
		return "gives git the address of a remote"
	case (first == "rebase-merge" || first == "rebase-apply" || first == "sequencer") && inDir, strings.HasPrefix(rel, "bisect_"):
		return "holds commands or options that git would use to continue an operation"
	case first == "svn" && inDir:
		return "holds settings for git-svn"
	}
	return ""
}

// unsafeContent reads a file and returns what check says of it. A file that cannot be read is unsafe.
func unsafeContent(read func() ([]byte, error), check func(data []byte) string) string {
	data, err := read()
	if err != nil {
		return uncheckedInGitDir
	}
	return check(data)
}

// unsafeConfigFile refuses a config file that has any setting which is not Harmless.
func unsafeConfigFile(data []byte) string {
	if len(data) > maxConfigSize || bytes.IndexByte(data, 0) >= 0 {
		return uncheckedInGitDir
	}
	for _, s := range ParseConfig(string(data)) {
		if !Harmless(s) {
			return "sets " + msg.Escape(s.Key[:min(len(s.Key), 100)]) + " for git"
		}
	}
	return ""
}

// unsafeIndexFile checks the paths in an index, because git checks them out without validating them. The config could
// switch the hash algorithm later, so the index must be safe under each algorithm with which it parses.
func unsafeIndexFile(data []byte) string {
	why := uncheckedInGitDir
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		parsed, err := index.Parse(data, hashSize, nil)
		if err != nil {
			continue
		}
		if slices.ContainsFunc(parsed.Entries, func(e index.Entry) bool { return !index.SafeName(e.Name) }) {
			return "stages a file outside the worktree, or in a .git"
		}
		why = ""
	}
	return why
}

// unsafeTableList refuses a reftable list that contains paths, because git deletes the listed tables after it compacts
// them.
func unsafeTableList(data []byte) string {
	if bytes.ContainsAny(data, `/\`) {
		return "leads git to another directory"
	}
	return ""
}

// MayReplaceInGitDir reports whether a safe file may overwrite the existing file at rel in a git directory. Objects
// never change, and a new config could redirect the user's pushes.
func MayReplaceInGitDir(rel string) bool {
	return rel != "config" && (!strings.HasPrefix(rel, "objects/") || strings.HasPrefix(rel, "objects/info/"))
}

// IsObjectFile reports whether a file is a loose object or a pack, which means that a git directory is two levels above
// it. file is a slash-separated path in lower case. Only the path is examined, so removing HEAD for a while does not
// change the answer.
func IsObjectFile(file string) bool {
	dir, name := path.Split(file)
	store, group := path.Split(strings.TrimSuffix(dir, "/"))
	isLoose := len(group) == 2 && (isHexHash(group+name, sha1.Size) || isHexHash(group+name, sha256.Size))
	isPack := group == "pack" && !IsDisposable("objects/pack/"+name) && (path.Ext(name) == ".pack" || path.Ext(name) == ".idx")
	return path.Base(store) == "objects" && (isLoose || isPack)
}
