package git

import (
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A sideName says whose files are meant.
type sideName int

const (
	userSide sideName = iota
	copySide
)

const gitFilePrefix = "gitdir: "

// trees finds each side's version of a real path, which lies in the workspace or in a git directory outside it.
type trees struct {
	root string
	// copies maps the top of each tree to the directory of its copy.
	copies map[string]string
	open   map[string]*folder
}

func newTrees(opts Options) *trees {
	t := &trees{opts.Root, map[string]string{opts.Root: opts.Copy}, map[string]*folder{}}
	maps.Copy(t.copies, opts.Outside)
	return t
}

func (t *trees) close() {
	for _, f := range t.open {
		f.close()
	}
}

// topOf returns the innermost tree that holds a path, or "" if none does.
func (t *trees) topOf(real string) string {
	top := ""
	for dir := range t.copies {
		if host.Within(dir, real) && len(dir) > len(top) {
			top = dir
		}
	}
	return top
}

// locate returns the top of the tree that holds a path, which the caller must not close, and the path from there.
func (t *trees) locate(side sideName, real string) (*folder, string, error) {
	top := t.topOf(real)
	if top == "" {
		return nil, "", &fs.PathError{Op: "open", Path: real, Err: fs.ErrInvalid}
	}
	dir := top
	if side == copySide {
		dir = t.copies[top]
	}
	if t.open[dir] == nil {
		f, err := openFolder(dir)
		if err != nil {
			return nil, "", err
		}
		t.open[dir] = f
	}
	return t.open[dir], relativeTo(top, real), nil
}

// relativeTo returns a path from dir if it lies there, and otherwise as it is.
func relativeTo(dir, real string) string {
	if real == dir {
		return "."
	}
	return strings.TrimPrefix(real, dir+"/")
}

// openDir returns a nil folder and no error if there is no directory at the path.
func (t *trees) openDir(side sideName, real string) (*folder, error) {
	top, name, err := t.locate(side, real)
	if err == nil {
		top, err = top.sub(name, false)
	}
	if isAbsent(err) {
		return nil, nil
	}
	return top, err
}

// A gitEntry is what one side has at a path named .git.
type gitEntry struct {
	exists, isDir, isLink bool
	// target is the real path that a file names, or a link of the user's leads to. text is the content for a file that does so.
	target, text string
}

func (t *trees) entryAt(side sideName, real string) gitEntry {
	top, name, err := t.locate(side, real)
	if err != nil {
		return gitEntry{}
	}
	st, err := top.stat(name)
	if err != nil {
		return gitEntry{exists: !isAbsent(err)}
	}
	e := gitEntry{exists: true, isDir: isDirStat(st), isLink: isLinkStat(st)}
	if isFileStat(st) {
		e.text, _ = top.text(name, maxLineFile)
	} else if e.isLink && side == userSide {
		target, _ := top.readlink(name)
		e.text = gitFilePrefix + target + "\n"
	}
	e.target = ParseGitFile(path.Dir(real), e.text)
	if side == userSide && e.target != "" && t.topOf(e.target) == "" {
		if resolved, err := filepath.EvalSymlinks(e.target); err == nil && t.topOf(resolved) != "" {
			e.target, e.text = resolved, gitFilePrefix+resolved+"\n"
		}
	}
	return e
}

// commonOf returns the directory that holds the objects for one of the user's git directories.
func (t *trees) commonOf(gitDir string) string {
	top, name, err := t.locate(userSide, gitDir)
	if err != nil {
		return gitDir
	}
	return resolveFrom(gitDir, top.line(path.Join(name, "commondir")))
}

// gitDirAt returns the git directory that a .git entry of the user's stands for, or "".
func (t *trees) gitDirAt(entry string) string {
	e := t.entryAt(userSide, entry)
	if e.isDir {
		return entry
	}
	return e.target
}

// ownedBy returns the directory of the workspace, with no .git in its path, that a .git file of the user's leads to.
// One that does not exist counts too, so that the sandbox cannot fill it with ordinary files.
func (t *trees) ownedBy(entry string) string {
	target := t.entryAt(userSide, entry).target
	if target == "" {
		return ""
	}
	dir := t.commonOf(target)
	if t.topOf(dir) != t.root || host.Within(dir, entry) || strings.Contains(dir[len(t.root):]+"/", "/.git/") {
		return ""
	}
	return dir
}

// worktreeOf returns the worktree that the record of a linked one names. record is its real path, and dir one side of it.
func worktreeOf(record string, dir *folder) string {
	entry := ParsePathFile(record, dir.line("gitdir"))
	if entry == "" {
		return ""
	}
	return path.Dir(entry)
}

// isInSight reports whether a worktree lies in the workspace.
func (t *trees) isInSight(top string) bool { return top != "" && host.Within(t.root, top) }

// foreignWorktrees returns the records, as paths from one of the user's git directories, of worktrees outside the workspace.
func (t *trees) foreignWorktrees(gitDir *folder) []string {
	var foreign []string
	names, _ := gitDir.list("worktrees")
	for _, name := range names {
		if dir, err := gitDir.sub("worktrees/"+name, false); err == nil {
			if !t.isInSight(worktreeOf(dir.path, dir)) {
				foreign = append(foreign, "worktrees/"+name)
			}
			dir.close()
		}
	}
	return foreign
}
