package git

import (
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// markerFile in the copy holds the id of its record. It tells a git directory that was moved or made anew.
	markerFile = "paddock-id"
	// maxSeededLog bounds how much of each reflog a new copy starts with.
	maxSeededLog = 4 << 20
	// reftableHead is what git writes in HEAD when the real one is in a reftable.
	reftableHead = "ref: refs/heads/.invalid\n"
)

// visit brings a git directory in step, and those in it. common is given for the record of a linked worktree.
func (r *run) visit(dir string, common *pair) {
	if r.ctx.Err() != nil || r.log.err != nil || len(r.visited) > maxGitEntries {
		return
	}
	r.visited[dir] = true
	p := &pair{run: r, path: dir, record: r.memory.gitDirs[dir], common: common, user: new(side), copy: new(side)}
	if common == nil {
		p.common = p
	}
	defer func() {
		p.user.close()
		p.copy.close()
	}()
	ready, err := p.establish()
	if ready && err == nil {
		err = p.sync()
	}
	r.report(dir, err)
	if !ready || err != nil {
		return
	}
	if !p.linked() && (p.user.worktrees || p.copy.worktrees) {
		for _, name := range p.namesIn("worktrees") {
			r.visit(dir+"/worktrees/"+name, p)
		}
	}
	if !p.foreign && (p.user.modules || p.copy.modules) {
		p.visitModules("modules")
	}
}

// namesIn lists a directory on both sides.
func (p *pair) namesIn(dir string) []string {
	var all []string
	for _, s := range []*side{p.user, p.copy} {
		if s.hasDir(dir) {
			p.watch(s.path + "/" + dir)
			names, err := s.list(dir)
			p.report(p.path, err)
			all = append(all, names[:min(len(names), maxGitEntries)]...)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// visitModules finds the submodules, whose names may hold slashes. It never looks for one within another, where
// its files could pass for that one's hooks.
func (p *pair) visitModules(dir string) {
	for _, name := range p.namesIn(dir) {
		name = dir + "/" + name
		real := p.path + "/" + name
		isNew := p.copy.hasFile(name+"/HEAD") && (!p.user.has(name) || p.memory.workspace.get(tableBuilding, real) != "")
		if isNew || p.user.hasFile(name+"/HEAD") || p.memory.gitDirs[real] != nil {
			p.visit(real, nil)
		} else if strings.Count(name, "/") < maxFolderDepth && len(p.visited) < maxGitEntries {
			p.visited[real] = true
			p.visitModules(name)
		}
	}
}

func (p *pair) open() (err error) {
	p.user.close()
	p.copy.close()
	p.copy.folder = nil
	if p.user.folder, err = p.openDir(userSide, p.path); err != nil {
		return err
	}
	p.copy.folder, err = p.openDir(copySide, p.path)
	return err
}

// isIntact reports whether git would take a directory for a git directory.
func isIntact(dir *folder, linked bool) bool {
	if linked {
		return dir.has("HEAD") && dir.hasFile("commondir") && dir.hasFile("gitdir")
	}
	return dir.has("HEAD") && dir.hasDir("objects") && dir.hasDir("refs")
}

// findTop finds the worktree of a git directory that the user has.
func (p *pair) findTop() {
	switch {
	case p.linked():
		p.top = worktreeOf(p.path, p.user.folder)
	case path.Base(p.path) == ".git":
		p.top = path.Dir(p.path)
	default:
		p.top = p.tops[p.path]
	}
	if p.path == p.rootGitDir {
		p.top = p.root // The record may still name the place from which the workspace was moved.
	}
	if !p.isInSight(p.top) {
		p.foreign = p.linked() || p.opts.Outside[p.path] != ""
		p.top = ""
	}
}

// isPermanent reports whether a git directory is the workspace's own or holds that, so that it is never moved or removed.
func (r *run) isPermanent(dir string) bool {
	return dir == r.root+"/.git" || r.opts.Outside[dir] != "" || r.rootGitDir != "" && host.Within(dir, r.rootGitDir)
}

// establish makes, moves or removes the git directory on one side to match the other. It reports whether both then have it.
func (p *pair) establish() (ready bool, err error) {
	if err := p.open(); err != nil {
		return false, err
	}
	marked := p.record != nil && p.copy.line(markerFile) == p.record.id()
	if !isIntact(p.user.folder, p.linked()) {
		return p.establishForUser(marked)
	}
	p.findTop()
	intact := isIntact(p.copy.folder, p.linked())
	switch {
	case !p.record.seeded():
		return p.seed()
	case marked && intact && p.foreign == (p.record.get(tableFacts, "foreign") != ""):
		return p.checkFormat()
	case marked && intact, p.foreign && p.linked(), p.dropping && !marked && !p.isPermanent(p.path):
		return p.seedAfresh()
	case !marked && !p.isPermanent(p.path) && (intact || p.copy.folder == nil):
		p.gone = append(p.gone, goneDir{p.key, p.path, p.top})
		return false, nil
	case p.Boundary:
		return p.seed()
	}
	return false, nil // It is being removed or made anew, and nothing in it means what it seems to.
}

// establishForUser deals with a git directory that the user does not have, or not whole.
func (p *pair) establishForUser(marked bool) (ready bool, err error) {
	building := p.memory.workspace.get(tableBuilding, p.path) != ""
	if p.user.folder != nil && !building {
		// Git on the host may be at work in it.
		p.watch(p.user.path)
		if p.Boundary && p.user.has("HEAD") {
			p.say("git will not work inside in %s: a part of it is missing, or is a link", p.shown())
		}
		return false, nil
	}
	if p.record.seeded() && marked {
		return false, p.removeCopy()
	}
	if p.record != nil {
		p.memory.forget(p.path)
		p.record = nil
	}
	if p.copy.folder == nil {
		return false, nil
	}
	p.watch(p.copy.path)
	switch {
	case p.linked() && !p.isInSight(worktreeOf(p.path, p.copy.folder)):
		return false, nil // The record of a worktree beside the workspace stays private.
	case p.dropping:
		return false, p.removeCopy()
	case !p.Land || !isIntact(p.copy.folder, p.linked()):
		return false, nil
	}
	if ready, err = p.landDirectory(); ready {
		p.findTop()
	}
	return ready, err
}

// checkFormat notices that the user has put a repository with another kind of hash in the place of the old one.
func (p *pair) checkFormat() (bool, error) {
	if stamp := p.common.user.stampOf("config"); stamp != p.record.get(tableFacts, "config") {
		if hashSizeOf(p.common.userSettings()) != p.hashSize() {
			return p.seedAfresh()
		}
		p.record.set(tableFacts, "config", stamp)
	}
	return true, nil
}

// removeCopy removes the sandbox's side. If it holds refs that never landed, it is set aside.
func (p *pair) removeCopy() error {
	top, name, err := p.locate(copySide, p.path)
	if err != nil || name == "." {
		return err
	}
	if p.record.seeded() && !p.dropping && !p.linked() && len(p.memory.pendingRefs(p.record, p.copy.folder)) > 0 {
		state, err := openResolved(p.opts.StateDir)
		if err != nil {
			return err
		}
		defer state.close()
		aside := "git-left-" + p.record.id()
		if err := top.moveTree(name, state, aside); err != nil {
			return err
		}
		p.say("%s is gone; the sandbox's work in it that had not landed is in %s/%s", p.shown(), state.path, aside)
	} else if err := top.removeAll(name); err != nil {
		return err
	}
	p.memory.forget(p.path)
	p.noteEntry(p.path)
	return nil
}
