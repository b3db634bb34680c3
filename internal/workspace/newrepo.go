package workspace

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// The sweep looks below the scan for repositories. A name in a directory that the run changed costs 1 from this budget,
// and a directory dirCost more. All others cost oldCost times as much, and are left out first.
const (
	deepBudget = 200_000
	dirCost    = 20
	oldCost    = 25
)

// harmless lists the settings that run no command and lead to no other config. A * stands for a subsection.
const harmless = " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks" +
	" core.precomposeunicode core.sparsecheckout core.sparsecheckoutcone core.sharedrepository index.sparse index.version" +
	" extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees extensions.partialclone" +
	" remote.*.url remote.*.pushurl remote.*.fetch remote.*.push remote.*.mirror remote.*.tagopt remote.*.prune remote.*.promisor" +
	" remote.*.partialclonefilter remote.*.gh-resolved remote.pushdefault" +
	" branch.*.remote branch.*.merge branch.*.rebase branch.*.pushremote branch.*.description" +
	" submodule.*.url submodule.*.active submodule.*.branch submodule.active" +
	" user.name user.email init.defaultbranch core.autocrlf core.eol core.safecrlf core.quotepath core.whitespace" +
	" pull.rebase pull.ff merge.ff merge.conflictstyle fetch.prune push.default push.autosetupremote push.followtags" +
	" commit.gpgsign tag.gpgsign gc.auto color.ui lfs.repositoryformatversion receive.denynonfastforwards "

func (s setting) isHarmless() bool {
	key := s.key
	if first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.'); first != last {
		key = key[:first] + ".*" + key[last:]
	}
	if strings.HasSuffix(key, "url") || strings.HasSuffix(key, "remote") || key == "remote.pushdefault" {
		// An address can name a helper program, as in ext::COMMAND.
		if helper, _, ok := strings.Cut(s.value, "::"); ok && !strings.Contains(helper, "[") || strings.HasPrefix(s.value, "-") {
			return false
		}
	}
	return !strings.Contains(key, " ") && strings.Contains(harmless, " "+key+" ")
}

// isNewRepo reports whether a git directory was made during the run.
func (p *planner) isNewRepo(dir string) bool {
	return p.moves() && p.writable(dir) && !p.run.base.repos[dir]
}

// suspect reports whether the sweep must check a file in a repository that had no guards.
// Where no scan has been, only its time tells the run's work from the user's.
func (p *planner) suspect(n node) bool {
	return n.exists() && !p.run.base.known.holds(n.path) && (p.linked || !p.deep && !p.run.base.cut || p.changed(n))
}

// disarmRepo checks a .git that had no guards. It may be a directory, or a file that names one.
func (p *planner) disarmRepo(top string) {
	n := p.lstat(top + "/.git")
	switch {
	case !p.final || !n.exists():
	case n.isDir():
		p.disarm(n.path)
		p.guardGitlinks(n.path, top)
	default:
		p.guardGitlinks(p.disarmPointer(n, gitFilePrefix), top)
	}
}

// disarmPointer checks a file that names a git directory, and that directory in turn. It returns that one, or "".
func (p *planner) disarmPointer(n node, prefix string) string {
	if !n.exists() || p.Guards.Git == spec.GitOpen {
		return ""
	}
	data, _ := regular.Read(p.openFile, n.path, maxPath)
	pointer, ok := strings.CutPrefix(trimLine(string(data)), prefix)
	if dir := p.plainDir(from(filepath.Dir(n.path), pointer)); ok && n.isFile() && dir != "" {
		deep := p.deep
		p.deep = deep && !p.changed(n)
		p.disarm(dir)
		p.deep = deep
		return dir
	} else if p.suspect(n) {
		p.take(n.path, nil, "leads git to a directory that paddock cannot check")
	}
	return ""
}

// plainDir cleans the path of a directory in a tree. It returns "" for any other, or if a link is on the way.
func (p *planner) plainDir(path string) string {
	at := "/"
	for name := range strings.SplitSeq(path, "/") {
		if at = filepath.Join(at, name); !p.lstat(at).isDir() {
			return ""
		}
	}
	if !p.writable(at) {
		return ""
	}
	return at
}

// disarm takes the hooks and the settings that run commands out of a new git directory, at the sweep.
func (p *planner) disarm(dir string) {
	if !p.final || p.Guards.Git == spec.GitOpen || !p.isNewRepo(dir) || !p.first("disarm", dir) {
		return
	}
	const why = "is a hook in a repository that had no guards"
	p.disarmPointer(p.lstat(dir+"/commondir"), "")
	for _, name := range configFiles {
		p.disarmConfig(p.lstat(dir + "/" + name))
	}
	if hooks := p.lstat(dir + "/hooks"); hooks.isDir() {
		entries, more := p.list(hooks.path)
		if more {
			p.take(hooks.path, nil, why)
		}
		for _, entry := range entries {
			name := entry.Name()
			if n := p.lstat(hooks.path + "/" + name); !strings.Contains(name, ".") && p.suspect(n) {
				p.take(n.path, nil, why) // no hook has a dot in its name
			}
		}
	} else if p.suspect(hooks) {
		p.take(hooks.path, nil, why)
	}
	p.disarmBelow(dir+"/worktrees", maxModuleDepth)
	p.disarmBelow(dir+"/modules", 0)
	p.takeLinks(dir)
}

func (p *planner) disarmBelow(dir string, depth int) {
	if n := p.lstat(dir); !n.isDir() {
		if n.exists() && n.info.Mode()&fs.ModeSymlink != 0 && p.suspect(n) {
			p.take(dir, nil, "leads git to a directory that paddock cannot check")
		}
		return
	}
	if p.lstat(dir + "/HEAD").exists() {
		p.disarm(dir)
	}
	if depth > maxModuleDepth {
		return
	}
	for _, entry := range p.listAll(dir) {
		path := dir + "/" + entry.Name()
		own := p.done["disarm\x00"+dir] && slices.Contains(gitsOwnDirs[:], entry.Name())
		if !entry.Type().IsRegular() && (!own || p.lstat(path+"/config").exists()) {
			p.disarmBelow(path, depth+1)
		}
	}
}

// disarmConfig leaves a config with only its harmless settings.
func (p *planner) disarmConfig(n node) {
	if n.isDir() || !p.suspect(n) {
		return
	}
	data, err := regular.Read(p.openFile, n.path, maxFile)
	var kept []setting
	why := ""
	if err != nil || !n.isFile() || slices.Contains(data, 0) {
		why = "cannot be checked"
	}
	for _, s := range parseConfig(string(data)) {
		// A submodule names its worktree. One elsewhere would have a checkout write there.
		top := ""
		if s.key == "core.worktree" {
			top = p.plainDir(from(filepath.Dir(n.path), s.value))
			p.guardGitlinks(filepath.Dir(n.path), top)
		}
		if s.isHarmless() || top != "" {
			kept = append(kept, s)
		} else if why == "" {
			why = "set " + text.Escape(s.key) + ", so it was replaced by a copy with only harmless settings"
		}
	}
	if why != "" {
		p.take(n.path, append([]byte{}, formatConfig(kept)...), why)
	}
}

// noteBare deals with a directory that has a HEAD, which git takes for a repository even with no .git.
func (p *planner) noteBare(dir string) {
	if !p.lstat(dir+"/commondir").exists() && (!p.lstat(dir+"/objects").exists() || !p.lstat(dir+"/refs").exists()) {
		return
	}
	defer turnOn(&p.inGit)()
	p.guardGitDir(dir, "")
}

// searchDeep looks for repositories in the directories that the scan passed over.
func (p *planner) searchDeep() {
	p.deep = true
	var changed, old []string
	add := func(dirs []string, budget *int) {
		for _, dir := range dirs {
			if *budget -= dirCost; *budget < 0 {
				return
			} else if p.changed(p.lstat(dir)) {
				changed = append(changed, dir)
			} else {
				old = append(old, dir)
			}
		}
	}
	changedBudget, oldBudget := deepBudget, deepBudget/oldCost
	add(p.passed, new(deepBudget/oldCost))
	for p.err == nil {
		queue, budget := &changed, &changedBudget
		if len(changed) == 0 || changedBudget < 0 {
			if queue, budget = &old, &oldBudget; len(old) == 0 || oldBudget < 0 {
				return
			}
		}
		p.readAhead(*queue)
		dir := (*queue)[0]
		*queue = (*queue)[1:]
		entries, _ := p.list(dir)
		*budget -= dirCost + len(entries)
		var below []string
		for _, entry := range entries {
			switch name := entry.Name(); {
			case name == ".git":
				p.disarmRepo(dir)
			case name == "HEAD":
				p.noteBare(dir)
			case entry.IsDir() && !slices.Contains(dependencyDirs[:], name) && len(dir) < maxPath/2:
				below = append(below, dir+"/"+name)
			}
		}
		add(below, budget)
	}
}
