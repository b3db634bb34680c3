package git

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A sideName selects the user's files or the sandbox's copy.
type sideName int

const (
	userSide sideName = iota
	copySide
)

const gitFilePrefix = "gitdir: "

// A locator finds each side's version of a host path. The path must be below one of its roots: the workspace, or a git
// directory outside the workspace.
type locator struct {
	root string
	// copies maps each root to the directory of its copy.
	copies map[string]string
	// handles caches the handles of the roots and of their copies.
	handles map[string]*dirHandle
}

func newLocator(opts Options) *locator {
	paths := &locator{opts.Root, map[string]string{opts.Root: opts.Copy}, map[string]*dirHandle{}}
	maps.Copy(paths.copies, opts.Outside)
	return paths
}

func (l *locator) close() {
	for _, f := range l.handles {
		f.close()
	}
}

// rootOf returns the innermost root that contains a path, or "" if none does.
func (l *locator) rootOf(realPath string) string {
	top := ""
	for dir := range l.copies {
		if host.Within(dir, realPath) && len(dir) > len(top) {
			top = dir
		}
	}
	return top
}

// locate returns one side's handle of the root that contains a path, and the path relative to that root. The caller
// must not close the handle.
func (l *locator) locate(side sideName, realPath string) (*dirHandle, string, error) {
	top := l.rootOf(realPath)
	if top == "" {
		return nil, "", &fs.PathError{Op: "open", Path: realPath, Err: fs.ErrInvalid}
	}
	dir := top
	if side == copySide {
		dir = l.copies[top]
	}
	if l.handles[dir] == nil {
		f, err := openDirHandle(dir)
		if err != nil {
			return nil, "", err
		}
		l.handles[dir] = f
	}
	return l.handles[dir], relativeTo(top, realPath), nil
}

// openDir opens one side's version of a directory. If there is no directory at the path, it returns nil and no error.
func (l *locator) openDir(side sideName, realPath string) (*dirHandle, error) {
	top, name, err := l.locate(side, realPath)
	if err == nil {
		top, err = top.openSubdir(name)
	}
	if isAbsent(err) {
		return nil, nil
	}
	return top, err
}

// A gitEntry describes what one side has at a path, usually one named .git.
type gitEntry struct {
	exists, isDir, isLink bool
	// target is the path that a gitfile points to. On the user's side, a symlink counts as a gitfile too.
	// text is the content of the gitfile, or of a gitfile that is equivalent to the symlink.
	target, text string
}

// isNonDir reports whether the entry exists and is anything but a directory.
func (e gitEntry) isNonDir() bool { return e.exists && !e.isDir }

// entryAt describes one side's version of a path. An entry that cannot be examined counts as existing.
func (l *locator) entryAt(side sideName, realPath string) gitEntry {
	top, name, err := l.locate(side, realPath)
	if err != nil {
		return gitEntry{}
	}
	st, err := top.stat(name)
	if err != nil {
		return gitEntry{exists: !isAbsent(err)}
	}
	entry := gitEntry{exists: true, isDir: isDirStat(st), isLink: isLinkStat(st)}
	if isFileStat(st) {
		entry.text, _ = top.readText(name, maxLineFile)
	} else if entry.isLink && side == userSide {
		target, _ := top.readlink(name)
		entry.text = gitFilePrefix + target + "\n"
	}
	entry.target = ParseGitFile(path.Dir(realPath), entry.text)
	if side == userSide && entry.target != "" && l.rootOf(entry.target) == "" {
		if resolved, err := filepath.EvalSymlinks(entry.target); err == nil && l.rootOf(resolved) != "" {
			entry.target, entry.text = resolved, gitFilePrefix+resolved+"\n"
		}
	}
	return entry
}

// commonOf returns the common directory, which has the objects, for one of the user's git directories.
func (l *locator) commonOf(gitDir string) string {
	top, name, err := l.locate(userSide, gitDir)
	if err != nil {
		return gitDir
	}
	return resolveFrom(gitDir, top.readLine(path.Join(name, "commondir")))
}

// gitDirAt returns the git directory that a .git entry of the user's is or points to, or "".
func (l *locator) gitDirAt(entry string) string {
	e := l.entryAt(userSide, entry)
	if e.isDir {
		return entry
	}
	return e.target
}

// ownedBy returns the common directory that a gitfile of the user's leads to, if that directory is in the workspace and
// not below a .git. Otherwise it returns "". The directory need not exist, so that the sandbox cannot create it from
// ordinary files.
func (l *locator) ownedBy(entry string) string {
	target := l.entryAt(userSide, entry).target
	if target == "" {
		return ""
	}
	dir := l.commonOf(target)
	if l.rootOf(dir) != l.root || host.Within(dir, entry) || strings.Contains(dir[len(l.root):]+"/", "/.git/") {
		return ""
	}
	return dir
}

// worktreeOf returns the working tree that a linked worktree's git directory names, or "".
// gitDir is the host path of that directory, and dir is one side of it.
func worktreeOf(gitDir string, dir *dirHandle) string {
	entry := ParsePathFile(gitDir, dir.readLine("gitdir"))
	if entry == "" {
		return ""
	}
	return path.Dir(entry)
}

// inWorkspace reports whether a path is in the workspace.
func (l *locator) inWorkspace(top string) bool { return top != "" && host.Within(l.root, top) }

// externalWorktrees returns the git directories of the linked worktrees that are outside the workspace, relative to
// gitDir.
func (l *locator) externalWorktrees(gitDir *dirHandle) []string {
	var external []string
	names, _ := gitDir.list("worktrees")
	for _, name := range names {
		if dir, err := gitDir.openSubdir("worktrees/" + name); err == nil {
			if !l.inWorkspace(worktreeOf(dir.path, dir)) {
				external = append(external, "worktrees/"+name)
			}
			dir.close()
		}
	}
	return external
}
