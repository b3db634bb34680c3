package workspace

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// maxStateDirs bounds the directories that are searched for links in one git directory.
const maxStateDirs = 5000

var (
	// stateDirs hold files with names that can be foreseen, which git writes in place.
	stateDirs = [...]string{"logs", "refs", "reftable", "info", "rr-cache", "rebase-merge", "rebase-apply", "sequencer"}
	// storeDirs are searched one level deep. Further down are hashes, or git directories that are searched for themselves.
	storeDirs = [...]string{"objects", "lfs", "modules", "worktrees"}
)

// takeLinks takes the new symbolic links out of a git directory, at the sweep. git follows them:
// with logs/HEAD a link to ~/.bashrc, the next checkout on the host adds a branch's name to that script.
func (p *planner) takeLinks(gitDir string) {
	if !p.final || p.Guards.Git == spec.GitOpen || !p.writable(gitDir) || !p.first("links", gitDir) {
		return
	}
	budget := maxStateDirs
	var search func(dir string, below func(name string) bool)
	search = func(dir string, below func(name string) bool) {
		if budget--; budget < 0 || len(dir) > maxPath/2 {
			p.run.reportOnce("%s is too large to be checked for links: `find %[1]s -type l` lists them", p.show(gitDir))
			return
		}
		entries, more := p.list(dir)
		if more {
			p.run.reportOnce("%s is too large to be checked for links: `find %[1]s -type l` lists them", p.show(gitDir))
		}
		for _, entry := range entries {
			switch name := entry.Name(); {
			case entry.Type()&fs.ModeSymlink != 0:
				if n := p.lstat(dir + "/" + name); p.isNewLink(gitDir, n) {
					p.take(n.path, nil, "is a link that git would read or write through")
				}
			case entry.IsDir() && below(name):
				store := dir == gitDir && slices.Contains(storeDirs[:], name)
				search(dir+"/"+name, func(string) bool { return !store })
			}
		}
	}
	search(gitDir, func(name string) bool {
		return slices.Contains(stateDirs[:], name) || slices.Contains(storeDirs[:], name)
	})
}

func (p *planner) isNewLink(gitDir string, n node) bool {
	if !n.exists() || p.run.base.known.holds(n.path) {
		return false
	}
	// With core.preferSymlinkRefs, git makes these itself.
	if target, _ := p.readlink(n.path); strings.HasPrefix(target, "refs/") && filepath.Clean(target) == target && n.path == gitDir+"/HEAD" {
		return false
	}
	// An earlier run could have made the link elsewhere, and this one moved its directory in.
	for path := n.path; path != gitDir; path = filepath.Dir(path) {
		if p.changed(p.lstat(path)) {
			return true
		}
	}
	return p.isNewRepo(gitDir) && p.suspect(n)
}

// checkSplit deals with a new .git in an old directory. A start below it would take that directory for the
// workspace, and so leave out this one's paddock.mod and saved rules. git status does not show an empty .git.
func (p *planner) checkSplit(top string) {
	if !p.final || top == p.Root {
		return
	}
	for path := range p.run.base.masked {
		if strings.HasPrefix(path, top+"/") && p.asked(path) == layout.Mask {
			p.take(top+"/.git", nil, "would make its directory a workspace without your masks")
			return
		}
	}
	if p.run.base.dirs[top] {
		p.run.reportOnce("%s is now a workspace of its own, by its new .git: a start there has none of this one's settings", p.show(top))
	}
}
