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
		for _, pair := range gitfiles {
			isRemoval := pair.theirs.target == ""
			if isRemoval != removals {
				continue
			}
			r.watchKey = pair.path
			err := r.syncGitfile(pair)
			if !errors.Is(err, errNoTarget) {
				r.handleError(pair.path, err)
				continue
			}
			pending = append(pending, pair.path)
			if r.worktreeByGitDir[pair.theirs.target] == "" && r.isSafeWorktree(path.Dir(pair.path)) {
				r.worktreeByGitDir[pair.theirs.target] = path.Dir(pair.path)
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
		pair := gitfilePair{entry, r.entryAt(userSide, entry), r.entryAt(copySide, entry)}
		isFile := pair.ours.isNonDir() || pair.theirs.isNonDir()
		kind := "yes"
		if isFile {
			kind = "file"
		}
		r.state.workspace.set(tableEntries, entry, kind)
		if wasFile || isFile {
			gitfiles = append(gitfiles, pair)
		}
		if pair.ours.target != "" && r.worktreeByGitDir[pair.ours.target] == "" {
			r.worktreeByGitDir[pair.ours.target] = path.Dir(entry)
		}
	}
	return gitfiles
}

// syncGitfile is the three-way merge of one gitfile. The gitfile at the top of the workspace never lands.
func (r *syncRun) syncGitfile(pair gitfilePair) error {
	name := relativeTo(r.root, pair.path)
	base := r.state.workspace.get(tableGitfiles, pair.path)
	// junk means that the sandbox has something at the path which is neither a directory nor a valid gitfile.
	junk := pair.theirs.isNonDir() && pair.theirs.target == ""
	isRoot := name == ".git"
	isWorkspaceGitfile := isRoot && base != ""
	switch {
	case pair.ours.target == pair.theirs.target && !junk: // Both sides agree.
	case pair.ours.target != base || r.dropping || (r.Boundary && isWorkspaceGitfile): // The user's side wins.
		if pair.theirs.isDir && r.dropping {
			if err := r.roots[copySide].removeAll(name); err != nil {
				return err
			}
		} else if pair.theirs.isDir || !r.roots[copySide].hasDir(path.Dir(name)) {
			return nil
		}
		if err := r.roots[copySide].remove(name); err != nil {
			return err
		}
		if pair.ours.target != "" {
			if err := r.roots[copySide].write(name, pair.ours.text); err != nil {
				return err
			}
		}
		r.reportEntryChange(pair.path)
	case !r.Land || isWorkspaceGitfile:
		return nil
	case junk && pair.ours.exists: // The user's entry stays.
		return nil
	case junk || isRoot || pair.ours.isDir:
		return errNoTarget
	default:
		return r.landGitfile(pair)
	}
	r.state.workspace.set(tableGitfiles, pair.path, pair.ours.target)
	return nil
}

// landGitfile writes or removes a gitfile of the user's. The text is generated from the cleaned target, so it has no
// extra path element that a symlink could redirect.
func (r *syncRun) landGitfile(pair gitfilePair) error {
	name, top, target := relativeTo(r.root, pair.path), path.Dir(pair.path), pair.theirs.target
	value := ""
	if target != "" {
		if !r.mayPointAt(top, target) {
			return errNoTarget
		}
		written := target
		if !strings.HasPrefix(pair.theirs.text, gitFilePrefix+"/") {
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
	from := pair.ours.target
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
	r.state.workspace.set(tableGitfiles, pair.path, target)
	r.reportEntryChange(pair.path)
	if target == "" {
		return nil
	}
	if old == "" && r.state.gitDirs[target].get(tableFacts, factMadeBySandbox) != "" {
		r.warnOfNestedWorkspace(pair.path)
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
		edit := change{changeSetting, gitDir, file + " core.worktree", groupSettings(readSettings(dir, file))["core.worktree"], ""}
		if value != "" && file == "config" {
			edit.new = value + "\x00"
		}
		if edit.old == edit.new {
			continue
		}
		err := r.log.logAndApply([]change{edit}, func() error {
			return dir.edit(file, func(content string) string { return EditConfig(content, "core.worktree", splitValues(edit.new)) })
		})
		if err != nil {
			return err
		}
		r.state.gitDirs[gitDir].set(tableSettings, edit.name, edit.new)
	}
	return nil
}
