package git

import (
	"crypto/sha256"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// This file makes, moves and removes the user's git directories as the sandbox does its own.

// noPromisor stands for the remote of a partial clone that the sandbox has made. With the real one, a mere `git log -p`
// on the host would connect to an address of the sandbox's choosing.
const noPromisor = "file:///dev/null"

// isSafeTop reports whether a worktree may be at a path: in the workspace and, on any file system, in no git directory.
func (r *run) isSafeTop(top string) bool {
	name := relativeTo(r.root, top)
	return top == r.root || r.isInSight(top) && index.SafeName(name) && !hasControl(name) && !r.Owns(name)
}

// landDirectory gives the user a git directory that is new in the copy, and reports whether it has.
func (p *pair) landDirectory() (bool, error) {
	safe := index.SafeName(relativeTo(p.key, p.path))
	if p.path == p.key {
		safe = p.isSafeTop(path.Dir(p.path))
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
		return true, p.move(from)
	}
	return p.build()
}

// movedFrom returns the place from which the sandbox has moved the copy, if the user's directory can follow it.
func (p *pair) movedFrom() string {
	id := p.copy.line(markerFile)
	for from, r := range p.memory.gitDirs {
		if r.id() != id || !r.seeded() || p.linked() || p.isPermanent(from) || p.isPermanent(p.path) || host.Within(from, p.path) {
			continue
		}
		old, _ := p.openDir(copySide, from)
		defer old.close()
		if old.line(markerFile) != id && !slices.ContainsFunc(p.memory.below(from), p.isTiedDown) {
			return from
		}
	}
	return ""
}

// isTiedDown reports whether one of the user's git directories would break in another place, or would take
// config or hooks from files there that the sandbox has written.
func (r *run) isTiedDown(real string) bool {
	dir, _ := r.openDir(userSide, real)
	if dir == nil {
		return true
	}
	defer dir.close()
	isRelative := func(name string) bool { return !path.IsAbs(name) && !strings.HasPrefix(name, "~") }
	tied := len(r.foreignWorktrees(dir)) > 0 || dir.is("hooks", isLinkStat) || dir.has("commondir")
	alternates, _ := dir.text(alternatesFile, maxConfigSize)
	tied = tied || slices.ContainsFunc(splitLines(alternates), isRelative)
	for _, s := range slices.Concat(settingsIn(dir, "config"), settingsIn(dir, "config.worktree")) {
		tied = tied || isIncludeKey(s.Key) && isRelative(s.Value)
	}
	err := dir.walk("hooks", func(name string, st *unix.Stat_t) error {
		target, _ := dir.readlink(name)
		tied = tied || isLinkStat(st) && isRelative(target)
		return nil
	})
	return tied || err != nil
}

func (p *pair) move(from string) error {
	moved := p.memory.below(from)
	// A worktree's path is relative, and could lead anywhere from the new place. It is set again when the .git file lands.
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
	err = p.log.around([]change{{kind: changePlace, old: from, new: p.path}}, func() error { return source.moveTree(name, target, newName) })
	if err != nil {
		return err
	}
	for _, dir := range moved {
		p.memory.gitDirs[p.path+dir[len(from):]] = p.memory.gitDirs[dir]
		delete(p.memory.gitDirs, dir)
	}
	p.record = p.memory.gitDirs[p.path]
	p.record.changed = true
	p.noteEntry(from)
	p.noteEntry(p.path)
	return firstError(p.memory.save(), p.open())
}

// build makes an empty git directory for the user, of nothing but our own text. The usual merges then fill it.
func (p *pair) build() (bool, error) {
	theirs, err := surveySide(p.copy.folder, p.watch)
	if err != nil {
		return false, err
	}
	hashSize := hashSizeOf(settingsIn(p.common.copy.folder, "config"))
	if p.linked() {
		hashSize = p.common.hashSize()
	}
	refs, err := readRefs(theirs, hashSize)
	if err != nil {
		return false, err
	}
	head := refs.values["HEAD"]
	// Until a clone has its first ref, its kind of hash can still change.
	if head == "" || head == unreadableRef || !p.Boundary && len(refs.values) == 1 && !p.copy.has("index") {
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
	if !p.linked() && isPartialClone(settingsIn(p.copy.folder, "config")) {
		settings[0].Value = "1"
		settings = append(settings, Setting{"extensions.partialclone", noPromisor})
		p.say("%s is a partial clone; git on the host fetches what it lacks only after `git config remote.origin.promisor true` there", p.shown())
	}
	files := map[string]string{"config": FormatConfig(settings)}
	if p.linked() {
		top := p.checkedWorktree()
		if top == "" {
			return false, nil
		}
		files, settings = map[string]string{"commondir": "../..\n", "gitdir": top + "/.git\n"}, nil
	}

	p.memory.workspace.set(tableBuilding, p.path, "yes")
	if err := p.memory.save(); err != nil {
		return false, err
	}
	changes := []change{{kind: changePlace, new: p.path}, {changeRef, p.path, "HEAD", "", head}}
	if err := p.log.around(changes, func() error { return p.writeSkeleton(files, head, hashSize) }); err != nil {
		return false, err
	}
	p.newID()
	p.record.set(tableFacts, "hash", strconv.Itoa(hashSize))
	p.record.set(tableFacts, "made", "yes")
	for key, value := range groupSettings(settings) {
		p.record.set(tableSettings, "config "+key, value)
	}
	p.memory.workspace.set(tableBuilding, p.path, "")
	p.noteEntry(p.path)
	p.warnOfSplit(p.path)
	return true, firstError(p.copy.removeAll(markerFile), p.copy.write(markerFile, p.record.id()+"\n"),
		p.memory.saveRefsBase(p.record, map[string]string{"HEAD": head}), p.memory.save())
}

// writeSkeleton writes HEAD last, since git takes no directory without one for its own.
func (p *pair) writeSkeleton(files map[string]string, head string, hashSize int) error {
	top, name, err := p.locate(userSide, p.path)
	if err != nil {
		return err
	}
	if err := firstError(top.mkdir(name+"/refs"), p.open()); err != nil || p.user.folder == nil || p.copy.folder == nil {
		return firstError(err, errBusy)
	}
	for _, dir := range []string{"objects/pack", "objects/info", "refs/heads", "refs/tags"} {
		if !p.linked() {
			err = firstError(err, p.user.mkdir(dir))
		}
	}
	for name, content := range files {
		err = firstError(err, p.user.write(name, content))
	}
	if err != nil || !p.linked() || !p.common.user.reftable {
		return firstError(err, p.user.writeIf("HEAD", head+"\n", func() bool { return err == nil }))
	}
	if err := p.user.write("reftable/tables.list", ""); err != nil {
		return err
	}
	refs, err := refsIn(p.user.folder, hashSize)
	if err != nil {
		return err
	}
	if _, err := refs.apply([]refUpdate{{name: "HEAD", new: head}}, p.objects()); err != nil {
		return err
	}
	return p.user.write("HEAD", reftableHead)
}

// checkedWorktree returns the worktree that the copy of a linked record names, if that is safe and names it back.
func (p *pair) checkedWorktree() string {
	top := worktreeOf(p.path, p.copy.folder)
	if top == p.root || !p.isSafeTop(top) || p.entryAt(copySide, top+"/.git").target != p.path {
		return ""
	}
	return top
}

// syncWorktreePath follows `git worktree move`.
func (p *pair) syncWorktreePath() error {
	theirs := worktreeOf(p.path, p.copy.folder)
	switch {
	case theirs == p.top:
	case theirs == p.record.get(tableFacts, "worktree") || p.dropping || p.top == p.root:
		if err := p.copy.write("gitdir", p.top+"/.git\n"); err != nil {
			return err
		}
	case p.Land && p.checkedWorktree() == theirs && theirs != "":
		old, err := fileValue(p.user.folder, "gitdir")
		if err == nil {
			err = p.landFile("gitdir", old, plainFile+theirs+"/.git\n")
		}
		if err != nil {
			return err
		}
		p.top = theirs
	default:
		p.unfinished = true
	}
	p.record.set(tableFacts, "worktree", p.top)
	return nil
}

// A goneDir is a git directory that the user has, and whose copy has gone. key is as in a run.
type goneDir struct{ key, path, top string }

// settleGone removes the user's git directories that the sandbox has removed. It comes last, since one may have been moved.
func (r *run) settleGone() {
	revisit := map[string]bool{}
	for _, gone := range r.gone {
		r.key = gone.key
		if !r.memory.gitDirs[gone.path].seeded() {
			revisit[gone.key] = true // It has been moved.
			continue
		}
		if !r.Land || !r.hasWaited(gone.path) {
			continue
		}
		if why := r.reasonToKeep(gone); why == "" {
			if err := r.removeDirectory(gone.path); err != nil {
				r.report(gone.path, err)
				continue
			}
		} else if r.Boundary {
			r.say("%s was removed in the sandbox, and is kept: %s", relativeTo(r.root, gone.path), why)
			r.memory.forgetBase(gone.path)
		} else {
			continue
		}
		revisit[gone.key] = true
	}
	// Something else may be in the place of each, or it is to be seeded again.
	for _, key := range sortedKeys(revisit) {
		r.key = key
		r.visit(key, nil)
	}
}

// reasonToKeep says why the sandbox's removal of a git directory must not land, or returns "".
func (r *run) reasonToKeep(gone goneDir) string {
	dir, _ := r.openDir(userSide, gone.path)
	if dir == nil {
		return "it cannot be read"
	}
	defer dir.close()
	record := r.memory.gitDirs[gone.path]
	base, baseErr := r.memory.refsBase(record)
	refs, err := refsIn(dir, record.hashSize())
	switch {
	case baseErr != nil || err != nil:
		return "it cannot be read"
	case !maps.Equal(base, refs.values):
		return "you have changed it since"
	case len(r.foreignWorktrees(dir)) > 0:
		return "it has worktrees outside the workspace"
	case gone.top != "" && gone.top+"/.git" != gone.path && r.entryAt(userSide, gone.top+"/.git").exists:
		return "its worktree is still there"
	}
	return ""
}

// removeDirectory moves one of the user's git directories beside the undo log.
func (r *run) removeDirectory(real string) error {
	top, name, err := r.locate(userSide, real)
	if err != nil {
		return err
	}
	kept, err := r.log.keep(top, name, real)
	if err != nil {
		return err
	}
	// A copy of it inside may still borrow its objects.
	for _, dir := range r.memory.below(real) {
		r.memory.workspace.set(tableKept, path.Join(r.opts.LendDir, r.memory.gitDirs[dir].id(), "objects"), kept+dir[len(real):]+"/objects")
	}
	r.memory.forget(real)
	r.noteEntry(real)
	return r.memory.save()
}
