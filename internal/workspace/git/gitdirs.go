package git

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// This file creates, moves and removes the user's git directories when the sandbox does so with its own.

// noPromisor replaces the promisor remote of a partial clone that the sandbox has made. With the real remote, even `git
// log -p` on the host would connect to an address that the sandbox chose.
const noPromisor = "file:///dev/null"

// isSafeWorktree reports whether a working tree may be at a path. The path must be in the workspace, and must not be
// inside a git directory under the naming rules of any file system.
func (r *syncRun) isSafeWorktree(top string) bool {
	if top == r.root {
		return true
	}
	name := relativeTo(r.root, top)
	return r.inWorkspace(top) && index.SafeName(name) && !hasControl(name) && !r.Owns(name)
}

// landGitDir gives the user a git directory that is new in the copy, by moving or creating one. It reports whether
// it did.
func (p *gitDirPair) landGitDir() (bool, error) {
	safe := index.SafeName(relativeTo(p.watchKey, p.path))
	if p.path == p.watchKey {
		safe = p.isSafeWorktree(path.Dir(p.path))
	}
	if !safe || hasControl(p.path) {
		return false, errors.New("its path is not safe")
	}
	if entry := p.entryAt(userSide, p.path); entry.exists && !entry.isDir {
		if p.Boundary {
			return false, errors.New("you have a file of that name")
		}
		return false, nil
	}
	if from := p.movedFrom(); from != "" {
		return true, p.moveUserDir(from)
	}
	return p.createUserDir()
}

// movedFrom returns the path from which the sandbox moved this copy. It returns "" if the copy was not moved, or if the
// user's directory cannot safely be moved too.
func (p *gitDirPair) movedFrom() string {
	id := p.copy.readLine(markerFile)
	for from, record := range p.state.gitDirs {
		if record.id() != id || !record.seeded() {
			continue
		}
		isImmovable := p.isLinked() || p.isPermanent(from) || p.isPermanent(p.path)
		if isImmovable || host.Within(from, p.path) {
			continue
		}
		old, _ := p.openDir(copySide, from)
		defer old.close()
		if old.readLine(markerFile) != id && !slices.ContainsFunc(p.state.below(from), p.isUnsafeToMove) {
			return from
		}
	}
	return ""
}

// isUnsafeToMove reports whether a git directory of the user's must not be moved. That is so if it would break at
// another path, or if a relative path in it would then reach config or hooks that the sandbox wrote.
func (r *syncRun) isUnsafeToMove(realPath string) bool {
	dir, _ := r.openDir(userSide, realPath)
	if dir == nil {
		return true
	}
	defer dir.close()
	isRelative := func(name string) bool { return !path.IsAbs(name) && !strings.HasPrefix(name, "~") }
	// tied is set once anything is found that ties the directory to its present path.
	tied := len(r.externalWorktrees(dir)) > 0 || dir.statMatches("hooks", isLinkStat) || dir.has("commondir")
	alternates, _ := dir.readText(alternatesFile, maxConfigSize)
	tied = tied || slices.ContainsFunc(splitLines(alternates), isRelative)
	for _, s := range slices.Concat(readSettings(dir, "config"), readSettings(dir, "config.worktree")) {
		tied = tied || (isIncludeKey(s.Key) && isRelative(s.Value))
	}
	err := dir.walk("hooks", func(name string, st *unix.Stat_t) error {
		target, _ := dir.readlink(name)
		tied = tied || (isLinkStat(st) && isRelative(target))
		return nil
	})
	return tied || err != nil
}

// moveUserDir moves the user's git directory from its old path to p.path, and updates the state to match.
func (p *gitDirPair) moveUserDir(from string) error {
	moved := p.state.below(from)
	// core.worktree is relative, and could lead anywhere from the new path. It is set again when the gitfile lands.
	for _, dir := range moved {
		if err := p.setWorktree(dir, ""); err != nil {
			return err
		}
	}
	source, name, err := p.locate(userSide, from)
	if err != nil {
		return err
	}
	target, newName, err := p.locate(userSide, p.path)
	if err != nil {
		return err
	}
	err = p.log.logAndApply([]change{{kind: changeLocation, old: from, new: p.path}}, func() error { return source.moveTree(name, target, newName) })
	if err != nil {
		return err
	}
	for _, dir := range moved {
		p.state.gitDirs[p.path+dir[len(from):]] = p.state.gitDirs[dir]
		delete(p.state.gitDirs, dir)
	}
	p.record = p.state.gitDirs[p.path]
	p.record.changed = true
	p.reportEntryChange(from)
	p.reportEntryChange(p.path)
	return pickError(p.state.save(), p.openSides())
}

// createUserDir creates an empty git directory for the user, and reports whether it did. The directory contains only
// text that paddock generates. The usual merges then fill it.
func (p *gitDirPair) createUserDir() (bool, error) {
	theirs, err := scanSide(p.copy.dirHandle, p.watch)
	if err != nil {
		return false, err
	}
	hashSize := hashSizeOf(readSettings(p.common.copy.dirHandle, "config"))
	if p.isLinked() {
		hashSize = p.common.hashSize()
	}
	refs, err := readRefs(theirs, hashSize)
	if err != nil {
		return false, err
	}
	head := refs.values["HEAD"]
	// Until a clone has its first ref, its hash algorithm can still change.
	mayBeCloning := !p.Boundary && len(refs.values) == 1 && !p.copy.has("index")
	if head == "" || head == unreadableRef || mayBeCloning {
		return false, nil
	}
	if !strings.HasPrefix(head, symrefPrefix+branchPrefix) {
		head = symrefPrefix + branchPrefix + "unborn"
	}
	settings := []Setting{{"core.repositoryformatversion", "0"}, {"core.bare", "false"}}
	if hashSize == sha256.Size {
		settings[0].Value = "1"
		settings = append(settings, Setting{"extensions.objectformat", "sha256"})
	}
	if !p.isLinked() && isPartialClone(readSettings(p.copy.dirHandle, "config")) {
		settings[0].Value = "1"
		settings = append(settings, Setting{"extensions.partialclone", noPromisor})
		p.notify("%s is a partial clone; git on the host fetches what it lacks only after `git config remote.origin.promisor true` there", p.displayPath())
	}
	files := map[string]string{"config": FormatConfig(settings)}
	if p.isLinked() {
		top := p.checkedWorktree()
		if top == "" {
			return false, nil
		}
		files = map[string]string{"commondir": "../..\n", "gitdir": top + "/.git\n"}
		settings = nil
	}

	p.state.workspace.set(tableCreating, p.path, "yes")
	if err := p.state.save(); err != nil {
		return false, err
	}
	changes := []change{{kind: changeLocation, new: p.path}, {changeRef, p.path, "HEAD", "", head}}
	if err := p.log.logAndApply(changes, func() error { return p.writeSkeleton(files, head, hashSize) }); err != nil {
		return false, err
	}
	p.ensureRecord()
	p.record.set(tableFacts, factHashSize, strconv.Itoa(hashSize))
	p.record.set(tableFacts, factMadeBySandbox, "yes")
	for key, value := range groupSettings(settings) {
		p.record.set(tableSettings, "config "+key, value)
	}
	p.state.workspace.set(tableCreating, p.path, "")
	p.reportEntryChange(p.path)
	p.warnOfNestedWorkspace(p.path)
	return true, pickError(p.copy.removeAll(markerFile), p.copy.write(markerFile, p.record.id()+"\n"),
		p.state.saveRefsBase(p.record, map[string]string{"HEAD": head}), p.state.save())
}

// writeSkeleton writes the directories and files of a new git directory. HEAD comes last, since git does not recognize
// a git directory without it.
func (p *gitDirPair) writeSkeleton(files map[string]string, head string, hashSize int) error {
	top, name, err := p.locate(userSide, p.path)
	if err != nil {
		return err
	}
	err = pickError(top.mkdir(name+"/refs"), p.openSides())
	if err != nil || p.user.dirHandle == nil || p.copy.dirHandle == nil {
		return pickError(err, errBusy)
	}
	if !p.isLinked() {
		for _, dir := range []string{"objects/pack", "objects/info", "refs/heads", "refs/tags"} {
			err = pickError(err, p.user.mkdir(dir))
		}
	}
	for name, content := range files {
		err = pickError(err, p.user.write(name, content))
	}
	if err != nil || !p.isLinked() || !p.common.user.hasReftable {
		return pickError(err, p.user.writeIf("HEAD", head+"\n", func() bool { return err == nil }))
	}
	if err := p.user.write("reftable/tables.list", ""); err != nil {
		return err
	}
	refs, err := readRefsIn(p.user.dirHandle, hashSize)
	if err != nil {
		return err
	}
	if _, err := refs.apply([]refUpdate{{name: "HEAD", new: head}}, p.userObjects()); err != nil {
		return err
	}
	return p.user.write("HEAD", reftableHead)
}

// checkedWorktree returns the working tree that the copy of a linked worktree's git directory names. It returns ""
// unless that path is safe and its gitfile points back.
func (p *gitDirPair) checkedWorktree() string {
	top := worktreeOf(p.path, p.copy.dirHandle)
	if top == p.root || !p.isSafeWorktree(top) || p.entryAt(copySide, top+"/.git").target != p.path {
		return ""
	}
	return top
}

// syncWorktreePath syncs the effect of `git worktree move` on either side.
func (p *gitDirPair) syncWorktreePath() error {
	theirs := worktreeOf(p.path, p.copy.dirHandle)
	switch {
	case theirs == p.worktree: // Both sides agree.
	case theirs == p.record.get(tableFacts, factSyncedWorktree) || p.dropping || p.worktree == p.root:
		// The sandbox has not moved the worktree, or may not, so the user's path wins.
		if err := p.copy.write("gitdir", p.worktree+"/.git\n"); err != nil {
			return err
		}
	case p.Land && p.checkedWorktree() == theirs && theirs != "":
		old, err := fileValue(p.user.dirHandle, "gitdir")
		if err == nil {
			err = p.landFile("gitdir", old, plainFile+theirs+"/.git\n")
		}
		if err != nil {
			return err
		}
		p.worktree = theirs
	default:
		p.postponed = true
	}
	p.record.set(tableFacts, factSyncedWorktree, p.worktree)
	return nil
}

// A removedDir is a git directory that the user has, but whose copy is gone. watchKey is as in syncRun.
type removedDir struct{ watchKey, path, worktree string }

// landRemovals removes the user's git directories whose copies the sandbox has removed. It runs at the end of a pass,
// because a copy that seems removed may turn out to have been moved.
func (r *syncRun) landRemovals() {
	revisit := map[string]bool{}
	for _, gone := range r.removed {
		r.watchKey = gone.watchKey
		if !r.state.gitDirs[gone.path].seeded() {
			revisit[gone.watchKey] = true // It has been moved.
			continue
		}
		if !r.Land || !r.deletionIsDue(gone.path) {
			continue
		}
		switch why := r.reasonToKeep(gone); {
		case why == "":
			if err := r.removeUserDir(gone.path); err != nil {
				r.handleError(gone.path, err)
				continue
			}
		case r.Boundary:
			r.notify("%s was removed in the sandbox, and is kept: %s", relativeTo(r.root, gone.path), why)
			r.state.forgetBase(gone.path)
		default:
			continue
		}
		revisit[gone.watchKey] = true
	}
	// Another git directory may now be at each path, or a kept one must be seeded again.
	for _, key := range sortedKeys(revisit) {
		r.watchKey = key
		r.visit(key, nil)
	}
}

// reasonToKeep returns the reason why the sandbox's removal of a git directory must not land, or "" if it may.
func (r *syncRun) reasonToKeep(gone removedDir) string {
	dir, _ := r.openDir(userSide, gone.path)
	if dir == nil {
		return "it cannot be read"
	}
	defer dir.close()
	record := r.state.gitDirs[gone.path]
	base, baseErr := r.state.refsBase(record)
	refs, err := readRefsIn(dir, record.hashSize())
	switch {
	case baseErr != nil || err != nil:
		return "it cannot be read"
	case !maps.Equal(base, refs.values):
		return "you have changed it since"
	case len(r.externalWorktrees(dir)) > 0:
		return "it has worktrees outside the workspace"
	case gone.worktree != "" && gone.worktree+"/.git" != gone.path && r.entryAt(userSide, gone.worktree+"/.git").exists:
		return "its worktree is still there"
	}
	return ""
}

// removeUserDir removes a git directory of the user's by moving it beside the undo log, from where an undo can
// restore it.
func (r *syncRun) removeUserDir(realPath string) error {
	top, name, err := r.locate(userSide, realPath)
	if err != nil {
		return err
	}
	kept, err := r.log.keepDir(top, name, realPath)
	if err != nil {
		return err
	}
	// A clone in the sandbox may still borrow objects from the removed directory.
	for _, dir := range r.state.below(realPath) {
		r.state.workspace.set(tableKept, path.Join(r.opts.LendDir, r.state.gitDirs[dir].id(), "objects"), kept+dir[len(realPath):]+"/objects")
	}
	r.state.forget(realPath)
	r.reportEntryChange(realPath)
	return r.state.save()
}

// warnOfNestedWorkspace warns about a new .git in a subdirectory that has files from before this run. If paddock is
// later started in that subdirectory, it uses it as the workspace, and so ignores this workspace's paddock.mod and
// saved rules. `git status` may show no sign of the new .git.
func (r *syncRun) warnOfNestedWorkspace(entry string) {
	top := relativeTo(r.root, path.Dir(entry))
	if path.Base(entry) != ".git" || top == "." {
		return
	}
	err := r.roots[userSide].walk(top, func(name string, st *unix.Stat_t) error {
		if path.Base(name) == ".git" {
			return fs.SkipDir
		}
		if time.Unix(st.Ctim.Unix()).Before(r.openedAt) {
			return fs.ErrExist // One older file is enough, so this stops the walk.
		}
		return nil
	})
	if err != nil {
		r.notify("%s is now a workspace of its own, by its new .git: paddock will not use this workspace's settings if you start it there", top)
	}
}
