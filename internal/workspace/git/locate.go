package git

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// LinkedDir returns the git directory that top's .git file needs, or "" if that directory does not name top in turn.
// For a linked worktree, it is the one that all worktrees share. top must be a real path.
//
// A sandbox can write a .git file. It cannot write the link back: neither in a repository that it never had,
// nor in a directory that git would take for one, since the gate lands no gitdir file and no core.worktree there.
func LinkedDir(top string) string {
	dir := gitFileTarget(top)
	if dir == "" {
		return ""
	}
	common := repoNaming(dir, top)
	if common == "" || !isWholeGitDir(common) {
		return ""
	}
	// The user's own git can check out a sandbox's commit, and so dress up a directory that has secrets in it.
	// Within a checkout, a repository must therefore have a name that no such directory has.
	if !hasGitDirName(common) && sharesCheckout(common, top) {
		return ""
	}
	return common
}

// gitFileTarget returns the real path that top's .git file names, or "".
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

// repoNaming returns the repository of the git directory dir, if dir names top as its worktree.
// The link back is compared as text: git writes a real path there, and a symbolic link on the way could be the sandbox's.
func repoNaming(dir, top string) string {
	if back := pathLineIn(dir, "gitdir"); back != "" {
		// The place decides which repository a worktree belongs to. Its commondir is not asked.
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

// isWholeGitDir reports whether dir has all that git asks of a repository, so that the gate would have judged it as one.
func isWholeGitDir(dir string) bool {
	for _, name := range []string{"objects", "refs"} {
		info, err := os.Stat(dir + "/" + name)
		if err != nil || !info.IsDir() {
			return false
		}
	}
	target, _ := os.Readlink(dir + "/HEAD")
	return strings.HasPrefix(target, "refs/") || LooksLikeHead(0, []byte(smallFileIn(dir, "HEAD")))
}

func hasGitDirName(dir string) bool {
	for _, name := range []string{".git", "/.bare"} {
		if strings.HasSuffix(dir, name) || strings.Contains(dir, name+"/modules/") || strings.Contains(dir, name+"/worktrees/") {
			return true
		}
	}
	return false
}

// sharesCheckout reports whether dir is a checkout, or lies in one that also holds top.
func sharesCheckout(dir, top string) bool {
	for above := dir; above != "/"; above = filepath.Dir(above) {
		_, err := os.Lstat(above + "/.git")
		if err == nil && (above == dir || host.Within(above, top)) {
			return true
		}
	}
	return false
}

// smallFileIn returns a file's content, or "" if it cannot be had without leaving dir.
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

// pathLineIn reads a file that holds one path as git does, which stops at a NUL.
func pathLineIn(dir, name string) string {
	line, _, _ := strings.Cut(strings.TrimRight(smallFileIn(dir, name), "\r\n"), "\x00")
	return line
}

// joinUncleaned makes path absolute without cleaning it, since ".." after a link is not lexical.
func joinUncleaned(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}
