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

// A bare repository that is not called .git, such as a test's fixture, passes the gate as ordinary files.
// This file judges them, so that no directory that git would take for a repository holds anything of the
// sandbox's that makes git run a command or write elsewhere.

const uncheckedInGitDir = "is in a git directory, and cannot be checked"

// LooksLikeHead reports whether git might accept a file or link called HEAD, and so take its directory for a repository.
// It errs towards yes. The first 256 bytes of content are enough.
func LooksLikeHead(mode fs.FileMode, content []byte) bool {
	const hexSize = 2 * sha1.Size
	if !mode.IsRegular() {
		return !mode.IsDir()
	}
	content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
	return bytes.HasPrefix(content, []byte("ref:")) ||
		len(content) >= hexSize && len(bytes.Trim(content[:hexSize], "0123456789abcdefABCDEF")) == 0
}

// UnsafeInGitDir says why a file must not land below a git directory, or returns "". The reason is already escaped,
// and has the file as its subject. rel is the slash path from the git directory, in lower case.
//
// A directory is always safe in itself, so each file in it must be judged. read is called only for the few names
// whose content decides.
func UnsafeInGitDir(rel string, mode fs.FileMode, read func() ([]byte, error)) string {
	switch {
	case mode.IsDir():
		return ""
	case !mode.IsRegular():
		return "is a link or a special file in a git directory"
	}
	// Submodules and worktrees have git directories of their own here, and a submodule's name may hold any number of slashes.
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

// unsafeGitFile judges a regular file by its path from the nearest git directory.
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
		return "holds commands or options that git would go on with"
	case first == "svn" && inDir:
		return "holds settings for git-svn"
	}
	return ""
}

func unsafeContent(read func() ([]byte, error), judge func(data []byte) string) string {
	data, err := read()
	if err != nil {
		return uncheckedInGitDir
	}
	return judge(data)
}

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

// unsafeIndexFile looks at the names, because git checks out what an index lists without doing so.
// The config could change the hash later, so the index must be safe under each one that it can be read with.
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

// unsafeTableList refuses paths, because git removes the listed tables once it has merged them.
func unsafeTableList(data []byte) string {
	if bytes.ContainsAny(data, `/\`) {
		return "leads git to another directory"
	}
	return ""
}

// ScrubConfig returns the text of a config file without credentials, and whether it had any.
// The text is unchanged if it had none. Otherwise only the settings are left, since a comment may hold an old token.
func ScrubConfig(data []byte) ([]byte, bool) {
	src := string(data)
	settings := ParseConfig(src)
	if !slices.ContainsFunc(settings, HasCredential) && cutURLLogins(src) == src && !mentionsToken(src) {
		return data, false
	}
	return []byte(FormatConfig(WithoutCredentials(settings))), true
}

// MayReplaceInGitDir reports whether a safe file may take the place of the one that a git directory has at rel.
// An object never changes, and a new config could send the user's pushes elsewhere.
func MayReplaceInGitDir(rel string) bool {
	return rel != "config" && (!strings.HasPrefix(rel, "objects/") || strings.HasPrefix(rel, "objects/info/"))
}

// IsObjectFile reports whether a file is a loose object or a pack, and so lies two directories below a git directory.
// It goes by the slash path alone, which is in lower case, so that taking away a HEAD for a while changes nothing.
func IsObjectFile(file string) bool {
	dir, name := path.Split(file)
	store, group := path.Split(strings.TrimSuffix(dir, "/"))
	isLoose := len(group) == 2 && (isHexHash(group+name, sha1.Size) || isHexHash(group+name, sha256.Size))
	isPack := group == "pack" && !IsDisposable("objects/pack/"+name) && (path.Ext(name) == ".pack" || path.Ext(name) == ".idx")
	return path.Base(store) == "objects" && (isLoose || isPack)
}
