package git

import (
	"errors"
	"path"
	"path/filepath"
	"strings"
)

// errNoTarget says that a .git file of the sandbox's names nothing that it may.
var errNoTarget = errors.New("it does not name a submodule or worktree that belongs there")

// A pointer is a .git entry that is, or was, a file on some side.
type pointer struct {
	path         string
	ours, theirs gitEntry
}

// syncPointers brings the .git files in step. It reports whether one is still waiting, of which it tells the user if final.
func (r *run) syncPointers(dirty map[string]bool, final bool) (pending bool) {
	var pointers []pointer
	clear(r.tops)
	for _, entry := range sortedKeys(r.memory.workspace.tables[tableEntries]) {
		known := r.memory.workspace.get(tablePointers, entry) != "" || r.memory.workspace.get(tableEntries, entry) == "file"
		if !r.All && !dirty[entry] && !known {
			continue
		}
		p := pointer{entry, r.entryAt(userSide, entry), r.entryAt(copySide, entry)}
		kind := "yes"
		if p.ours.exists && !p.ours.isDir || p.theirs.exists && !p.theirs.isDir {
			kind = "file"
		}
		r.memory.workspace.set(tableEntries, entry, kind)
		if known || kind == "file" {
			pointers = append(pointers, p)
		}
		if p.ours.target != "" && r.tops[p.ours.target] == "" {
			r.tops[p.ours.target] = path.Dir(entry)
		}
	}
	// Removals come first, since a move frees a git directory for its new worktree.
	for _, removals := range []bool{true, false} {
		for _, p := range pointers {
			if removals != (p.theirs.target == "") {
				continue
			}
			r.key = p.path
			err := r.syncPointer(p)
			if !errors.Is(err, errNoTarget) {
				r.report(p.path, err)
				continue
			}
			pending = true
			if r.tops[p.theirs.target] == "" && r.isSafeTop(path.Dir(p.path)) {
				r.tops[p.theirs.target] = path.Dir(p.path)
			}
			if final && r.Boundary {
				r.say("%s did not land: %v", relativeTo(r.root, p.path), err)
			}
		}
	}
	return pending
}

func (r *run) syncPointer(p pointer) error {
	name := relativeTo(r.root, p.path)
	base := r.memory.workspace.get(tablePointers, p.path)
	junk := p.theirs.exists && !p.theirs.isDir && p.theirs.target == ""
	isRoot := name == ".git"
	switch {
	case p.ours.target == p.theirs.target && !junk:
	case p.ours.target != base || r.dropping || r.Boundary && isRoot && base != "":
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
		r.noteEntry(p.path)
	case !r.Land || isRoot && base != "":
		return nil
	case junk && p.ours.exists:
		return nil
	case junk || isRoot || p.ours.isDir:
		return errNoTarget
	default:
		return r.landPointer(p)
	}
	r.memory.workspace.set(tablePointers, p.path, p.ours.target)
	return nil
}

// landPointer writes or removes a .git file of the user's. Its text is ours, and has no step that a link could divert.
func (r *run) landPointer(p pointer) error {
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
	// Once the file has gone, the sandbox can make its directory a link, and git must not take that for a worktree.
	if from := p.ours.target; r.memory.gitDirs[from].seeded() && r.tops[from] == top {
		if err := r.setWorktree(from, ""); err != nil {
			return err
		}
		delete(r.tops, from)
	}
	err = r.log.around([]change{{changeFile, r.root, name, old, value}}, func() error { return swapFile(r.roots[userSide], name, old, value) })
	if err != nil {
		return err
	}
	r.memory.workspace.set(tablePointers, p.path, target)
	r.noteEntry(p.path)
	if target == "" {
		return nil
	}
	if old == "" && r.memory.gitDirs[target].get(tableFacts, "made") != "" {
		r.warnOfSplit(p.path)
	}
	r.tops[target] = top
	if r.commonOf(target) != target || !strings.Contains(target, "/modules/") {
		return nil
	}
	back, _ := filepath.Rel(target, top)
	return r.setWorktree(target, back)
}

// mayPointAt reports whether a git directory is one that the mirror keeps, and has no worktree other than top.
// Any other directory could hold config that the sandbox wrote as ordinary files.
func (r *run) mayPointAt(top, target string) bool {
	if !r.memory.gitDirs[target].seeded() || !r.isSafeTop(top) || path.Base(target) == ".git" || r.isPermanent(target) {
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
	other := r.tops[target]
	return other == "" || other == top || r.entryAt(userSide, other+"/.git").target != target
}

// setWorktree sets core.worktree in one of the user's git directories, or removes it if value is "".
func (r *run) setWorktree(gitDir, value string) error {
	dir, err := r.openDir(userSide, gitDir)
	if dir == nil {
		return err
	}
	defer dir.close()
	for _, file := range []string{"config.worktree", "config"} {
		c := change{changeSetting, gitDir, file + " core.worktree", groupSettings(settingsIn(dir, file))["core.worktree"], ""}
		if value != "" && file == "config" {
			c.new = value + "\x00"
		}
		if c.old == c.new {
			continue
		}
		err := r.log.around([]change{c}, func() error {
			return dir.edit(file, func(content string) string { return EditConfig(content, "core.worktree", splitValues(c.new)) })
		})
		if err != nil {
			return err
		}
		r.memory.gitDirs[gitDir].set(tableSettings, c.name, c.new)
	}
	return nil
}
