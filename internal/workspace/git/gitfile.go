package git

import (
	"errors"
	"path"
	"path/filepath"
	"strings"
)

// errNoTarget means that a gitfile in the sandbox does not point to a git directory that it may point to.
var errNoTarget = errors.New("it does not name a submodule or worktree that belongs there")

// A gitfilePair is both sides of a .git entry that is, or was, a gitfile on either side.
type gitfilePair struct {
	path         string
	ours, theirs gitEntry
}

// syncGitfiles syncs the gitfiles. It returns the paths of those that could not land because their target is missing
// or not allowed.
func (r *syncRun) syncGitfiles(dirty map[string]bool) (pending []string) {
	gitfiles := r.findGitfiles(dirty)
	// Removals come first, since moving a working tree frees its git directory for the new location.
	for _, removals := range []bool{true, false} {
		for _, p := range gitfiles {
			isRemoval := p.theirs.target == ""
			if isRemoval != removals {
				continue
			}
			r.watchKey = p.path
			err := r.syncGitfile(p)
			if !errors.Is(err, errNoTarget) {
				r.handleError(p.path, err)
				continue
			}
			pending = append(pending, p.path)
			if r.worktreeByGitDir[p.theirs.target] == "" && r.isSafeWorktree(path.Dir(p.path)) {
				r.worktreeByGitDir[p.theirs.target] = path.Dir(p.path)
			}
		}
	}
	return pending
}

// findGitfiles reads both sides of each .git entry that is or was a gitfile, and rebuilds worktreeByGitDir.
func (r *syncRun) findGitfiles(dirty map[string]bool) []gitfilePair {
	var gitfiles []gitfilePair
	clear(r.worktreeByGitDir)
	for _, entry := range sortedKeys(r.state.workspace.tables[tableEntries]) {
		wasFile := r.state.workspace.get(tableGitfiles, entry) != "" || r.state.workspace.get(tableEntries, entry) == "file"
		if !r.All && !dirty[entry] && !wasFile {
			continue
		}
		p := gitfilePair{entry, r.entryAt(userSide, entry), r.entryAt(copySide, entry)}
		isFile := p.ours.isNonDir() || p.theirs.isNonDir()
		kind := "yes"
		if isFile {
			kind = "file"
		}
		r.state.workspace.set(tableEntries, entry, kind)
		if wasFile || isFile {
			gitfiles = append(gitfiles, p)
		}
		if p.ours.target != "" && r.worktreeByGitDir[p.ours.target] == "" {
			r.worktreeByGitDir[p.ours.target] = path.Dir(entry)
		}
	}
	return gitfiles
}

// syncGitfile is the three-way merge of one gitfile. The gitfile at the top of the workspace never lands.
func (r *syncRun) syncGitfile(p gitfilePair) error {
	name := relativeTo(r.root, p.path)
	base := r.state.workspace.get(tableGitfiles, p.path)
	junk := p.theirs.isNonDir() && p.theirs.target == ""
	isRoot := name == ".git"
	isWorkspaceGitfile := isRoot && base != ""
	switch {
	case p.ours.target == p.theirs.target && !junk:
	case p.ours.target != base || r.dropping || (r.Boundary && isWorkspaceGitfile):
		if p.theirs.isDir && r.dropping {
			if err := r.roots[copySide].removeAll(name); err != nil {
				return err
			}
		} else if p.theirs.isDir || !r.roots[copySide].hasDir(path.Dir(name)) {
			return nil
		}
		if err := r.roots[copySide].remove(name); err != nil {
			return err
		}
		if p.ours.target != "" {
			if err := r.roots[copySide].write(name, p.ours.text); err != nil {
				return err
			}
		}
		r.reportEntryChange(p.path)
	case !r.Land || isWorkspaceGitfile:
		return nil
	case junk && p.ours.exists:
		return nil
	case junk || isRoot || p.ours.isDir:
		return errNoTarget
	default:
		return r.landGitfile(p)
	}
	r.state.workspace.set(tableGitfiles, p.path, p.ours.target)
	return nil
}

// landGitfile writes or removes a gitfile of the user's. The text is generated from the cleaned target, so it has no
// extra path element that a symlink could redirect.
func (r *syncRun) landGitfile(p gitfilePair) error {
	name, top, target := relativeTo(r.root, p.path), path.Dir(p.path), p.theirs.target
	value := ""
	if target != "" {
		if !r.mayPointAt(top, target) {
			return errNoTarget
		}
		written := target
		if !strings.HasPrefix(p.theirs.text, gitFilePrefix+"/") {
			written, _ = filepath.Rel(top, target)
		}
		value = plainFile + gitFilePrefix + written + "\n"
	}
	old, err := fileValue(r.roots[userSide], name)
	if err != nil {
		return err
	}
	// Once the gitfile is gone, the sandbox can replace its directory with a symlink. Git must not use that as a
	// working tree.
	from := p.ours.target
	if r.state.gitDirs[from].seeded() && r.worktreeByGitDir[from] == top {
		if err := r.setWorktree(from, ""); err != nil {
			return err
		}
		delete(r.worktreeByGitDir, from)
	}
	err = r.log.logAndApply([]change{{changeFile, r.root, name, old, value}}, func() error { return swapFile(r.roots[userSide], name, old, value) })
	if err != nil {
		return err
	}
	r.state.workspace.set(tableGitfiles, p.path, target)
	r.reportEntryChange(p.path)
	if target == "" {
		return nil
	}
	if old == "" && r.state.gitDirs[target].get(tableFacts, factMadeBySandbox) != "" {
		r.warnOfNestedWorkspace(p.path)
	}
	r.worktreeByGitDir[target] = top
	if r.commonOf(target) != target || !strings.Contains(target, "/modules/") {
		return nil
	}
	back, _ := filepath.Rel(target, top)
	return r.setWorktree(target, back)
}

// mayPointAt reports whether a gitfile in top may point to target. The target must be a git directory that the Mirror
// syncs, and must have no other working tree. Any other directory could contain config that the sandbox wrote as
// ordinary files.
func (r *syncRun) mayPointAt(top, target string) bool {
	if !r.state.gitDirs[target].seeded() || !r.isSafeWorktree(top) || path.Base(target) == ".git" || r.isPermanent(target) {
		return false
	}
	dir, _ := r.openDir(userSide, target)
	if dir == nil {
		return false
	}
	defer dir.close()
	if dir.has("commondir") {
		return worktreeOf(target, dir) == top
	}
	other := r.worktreeByGitDir[target]
	return other == "" || other == top || r.entryAt(userSide, other+"/.git").target != target
}

// setWorktree sets core.worktree in one of the user's git directories, or removes it if value is "".
func (r *syncRun) setWorktree(gitDir, value string) error {
	dir, err := r.openDir(userSide, gitDir)
	if dir == nil {
		return err
	}
	defer dir.close()
	for _, file := range []string{"config.worktree", "config"} {
		c := change{changeSetting, gitDir, file + " core.worktree", groupSettings(readSettings(dir, file))["core.worktree"], ""}
		if value != "" && file == "config" {
			c.new = value + "\x00"
		}
		if c.old == c.new {
			continue
		}
		err := r.log.logAndApply([]change{c}, func() error {
			return dir.edit(file, func(content string) string { return EditConfig(content, "core.worktree", splitValues(c.new)) })
		})
		if err != nil {
			return err
		}
		r.state.gitDirs[gitDir].set(tableSettings, c.name, c.new)
	}
	return nil
}
