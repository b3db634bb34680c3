package git

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// LinkedDir returns the common git directory that the gitfile in top leads to. It returns "" unless the git directory
// points back at top. top must be a path without symlinks.
//
// A sandbox can write a gitfile, but it cannot write the pointer back. It has no access to a repository outside its
// workspace, and inside the workspace the gate never lands a gitdir file or core.worktree in a directory that git would
// treat as a repository.
func LinkedDir(top string) string {
	dir := gitFileTarget(top)
	if dir == "" {
		return ""
	}
	common := repoPointingAt(dir, top)
	if common == "" || !isCompleteGitDir(common) {
		return ""
	}
	// The user's own git can check out a sandbox's commit, and so make a directory that contains secrets look like a
	// repository. Inside a checkout, a repository must therefore have a name that no ordinary directory has.
	if !hasGitDirName(common) && sharesCheckout(common, top) {
		return ""
	}
	return common
}

// gitFileTarget returns the resolved path that the gitfile in top names, or "".
func gitFileTarget(top string) string {
	pointer, ok := strings.CutPrefix(pathLineIn(top, ".git"), "gitdir: ")
	if !ok {
		return ""
	}
	dir, err := filepath.EvalSymlinks(joinUncleaned(top, pointer))
	if err != nil {
		return ""
	}
	return dir
}

// repoPointingAt returns the common directory of the git directory dir if dir names top as its working tree, and
// otherwise "". The path is compared as text, because git writes a resolved path there, and a sandbox could have made
// any symlink on the way.
func repoPointingAt(dir, top string) string {
	if back := pathLineIn(dir, "gitdir"); back != "" {
		// The location of the directory decides which repository a worktree belongs to. Its commondir file is not
		// trusted.
		parent := filepath.Dir(dir)
		if filepath.Base(parent) != "worktrees" || filepath.Clean(joinUncleaned(dir, back)) != top+"/.git" {
			return ""
		}
		return filepath.Dir(parent)
	}
	for _, name := range []string{"config", "config.worktree"} {
		back := LastValue(ParseConfig(smallFileIn(dir, name)), "core.worktree")
		if back != "" && filepath.Clean(joinUncleaned(dir, back)) == top {
			return dir
		}
	}
	return ""
}

// isCompleteGitDir reports whether dir has everything that git requires of a repository. The gate checks the files of
// such a directory with UnsafeInGitDir.
func isCompleteGitDir(dir string) bool {
	for _, name := range []string{"objects", "refs"} {
		info, err := os.Stat(dir + "/" + name)
		if err != nil || !info.IsDir() {
			return false
		}
	}
	target, _ := os.Readlink(dir + "/HEAD")
	return strings.HasPrefix(target, "refs/") || LooksLikeHead(0, []byte(smallFileIn(dir, "HEAD")))
}

// hasGitDirName reports whether dir has a conventional name for a git directory, or belongs to a submodule or worktree
// of one.
func hasGitDirName(dir string) bool {
	for _, name := range []string{".git", "/.bare"} {
		if strings.HasSuffix(dir, name) || strings.Contains(dir, name+"/modules/") || strings.Contains(dir, name+"/worktrees/") {
			return true
		}
	}
	return false
}

// sharesCheckout reports whether dir is a checkout, or is inside a checkout that also contains top.
func sharesCheckout(dir, top string) bool {
	for above := dir; above != "/"; above = filepath.Dir(above) {
		_, err := os.Lstat(above + "/.git")
		if err == nil && (above == dir || host.Within(above, top)) {
			return true
		}
	}
	return false
}

// smallFileIn returns the content of a file, or "" if it cannot be read without leaving dir.
func smallFileIn(dir, name string) string {
	// The suffix makes the open fail on a FIFO, where it would block.
	root, err := os.OpenRoot(dir + "/.")
	if err != nil {
		return ""
	}
	defer root.Close()
	data, _ := safefs.ReadFile(root.OpenFile, name, maxConfigSize)
	return string(data)
}

// pathLineIn reads a file that contains one path. Like git, it stops at a NUL.
func pathLineIn(dir, name string) string {
	line, _, _ := strings.Cut(strings.TrimRight(smallFileIn(dir, name), "\r\n"), "\x00")
	return line
}

// joinUncleaned makes path absolute without cleaning it, since ".." after a symlink cannot be resolved lexically.
func joinUncleaned(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}
