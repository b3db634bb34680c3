package workspace

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

const (
	gitFilePrefix = "gitdir: "
	// maxIncludeDepth is git's own limit.
	maxIncludeDepth = 10
	// maxModuleDepth bounds the slashes in a submodule's name.
	maxModuleDepth = 32
)

var configFiles = [...]string{"config", "config.worktree"}

// A repo is a git repository as one of its worktrees sees it.
type repo struct {
	// gitDir is the worktree's own, and common the one that holds the objects. They are often the same.
	gitDir, common string
	config         config
}

// A config joins git's config files with all that they include, whatever the condition:
// a sandbox can make a condition true by switching branches.
type config struct {
	settings []setting
	files    []node
}

// guardGit protects the files by which git on the host finds config and hooks for the workspace.
func (p *planner) guardGit() {
	defer turnOn(&p.inGit)()
	for _, path := range userConfigFiles(p.host) {
		p.readConfig(&p.user, path, 0)
	}
	// A repository further up may keep its hooks in here, and a planted .git must not free them.
	for top := p.Root; top != "/"; top = filepath.Dir(top) {
		p.guardRepo(top)
	}
	for _, dir := range p.GitDirs {
		p.guardGitDir(dir, "")
	}
	switch r, ok := p.repos[p.Root]; {
	case !ok || p.Guards.Git == spec.GitHidden:
	case !p.writable(r.gitDir):
		p.notice("git will not work inside: .git leads to %s, which is not known to belong to this workspace; if it does, add it with --share",
			p.show(r.gitDir))
	}
}

// turnOn sets a flag, and returns the function that sets it back.
func turnOn(flag *bool) (back func()) {
	was := *flag
	*flag = true
	return func() { *flag = was }
}

// guardRepo guards the repository whose top level is top, if there is one.
func (p *planner) guardRepo(top string) {
	if !p.first("repo", top) {
		return
	}
	defer turnOn(&p.inGit)()
	dir := p.resolve(top + "/.git")
	if dir.exists() && p.isNewRepo(dir.path) && !p.run.base.known[dir.path] {
		p.checkSplit(top)
		p.disarmRepo(top)
		return
	}
	if dir.exists() && p.Guards.Git == spec.GitHidden {
		p.cover(dir.path, layout.Mask)
	}
	if dir.exists() && !dir.isDir() {
		p.hold(dir)
		pointer, ok := strings.CutPrefix(trimLine(p.read(dir)), gitFilePrefix)
		if !ok {
			return
		}
		dir = p.resolve(from(top, pointer))
	}
	if dir.isDir() {
		p.repos[top] = p.guardGitDir(dir.path, top)
		p.guardGitlinks(dir.path, top)
	}
}

// guardGitDir guards a git directory. top is its worktree, or "" if that is not known.
func (p *planner) guardGitDir(dir, top string) repo {
	r := repo{gitDir: dir, common: dir}
	if p.isNewRepo(dir) {
		p.disarm(dir)
		return r
	}
	p.baseline.repos[dir] = true
	p.cover(dir, layout.Pin)
	defer p.takeLinks(dir)
	if pointer := trimLine(p.read(p.protect(dir + "/commondir"))); pointer != "" {
		if common := p.resolve(from(dir, pointer)); common.isDir() {
			r.common = common.path
		}
	}
	// A commondir may be planted, and then the directory's own files count again once it is gone.
	for _, base := range slices.Compact([]string{r.common, dir}) {
		for _, name := range configFiles {
			p.readConfig(&r.config, base+"/"+name, 0)
		}
		p.protect(base + "/hooks")
	}
	for _, s := range slices.Concat(p.user.settings, r.config.settings) {
		if s.key == "core.hookspath" && s.value != "" {
			// Hooks run in the top level, but those of a push run in the git directory.
			for _, base := range []string{top, dir} {
				if base != "" {
					p.protectHooks(base, from(base, expandHome(p.host, s.value)))
				}
			}
		}
	}
	if back := lastValue(r.config.settings, "core.worktree"); back != "" {
		p.guardWorktree(from(dir, back))
	}
	for _, base := range slices.Compact([]string{r.common, dir}) {
		if p.writable(base) && p.first("git directory", base) {
			p.guardWorktrees(base)
			p.guardModules(p.resolve(base+"/modules"), 0)
		}
	}
	return r
}

func (p *planner) readConfig(c *config, path string, depth int) {
	n := p.resolve(path)
	if n.exists() && !n.isDir() && !p.hold(n) {
		return
	}
	if !n.isFile() || depth > maxIncludeDepth {
		return
	}
	// Includes are relative to the name that was used, which for a link is not the real one.
	dir := p.resolve(path[:strings.LastIndexByte(path, '/')+1]).path
	if slices.ContainsFunc(c.files, func(f node) bool { return f.path == n.path }) && !p.first("again", dir, n.path) {
		return
	}
	c.files = append(c.files, n)
	for _, s := range parseConfig(p.read(n)) {
		c.settings = append(c.settings, s)
		if s.isInclude() && s.value != "" {
			p.readConfig(c, from(dir, expandHome(p.host, s.value)), depth+1)
		}
	}
}

// protectHooks protects a hooks directory, or only the hooks in it where it is a whole worktree or git directory.
func (p *planner) protectHooks(base, path string) {
	n := p.resolve(path)
	if n.path != base && n.path != p.Root {
		p.protect(path)
		// husky's hooks, in .husky/_, only hand over to the scripts beside that directory.
		if parent, ok := strings.CutSuffix(filepath.Clean(path), "/_"); ok {
			p.protect(parent)
		}
		return
	}
	for _, entry := range p.listAll(n.path) {
		if isHookName(entry.Name()) {
			p.protect(n.path + "/" + entry.Name())
		}
	}
}

func isHookName(name string) bool {
	return strings.HasPrefix(name, "pre-") || strings.HasPrefix(name, "post-") || strings.HasSuffix(name, "-msg") ||
		slices.Contains([]string{"update", "proc-receive", "push-to-checkout", "reference-transaction", "sendemail-validate"}, name)
}

// guardWorktree guards a worktree that a git directory names, which may lie deeper than the scan goes.
func (p *planner) guardWorktree(path string) (inside bool) {
	top := p.resolve(path)
	switch {
	case !top.isDir() || !p.writable(top.path):
		return false
	case host.Within(p.Root, top.path):
		p.guardRepo(top.path)
		return true
	case !host.Within(top.path, p.Root):
		// A bare repository can hold its worktrees, and only one of them is the workspace.
		p.cover(top.path, layout.Mask)
	}
	return false
}

func (p *planner) guardWorktrees(gitDir string) {
	all := p.resolve(gitDir + "/worktrees")
	if !all.isDir() || !p.writable(all.path) {
		return
	}
	for _, entry := range p.listAll(all.path) {
		dir := p.resolve(all.path + "/" + entry.Name())
		if !dir.isDir() {
			continue
		}
		if p.isNewRepo(dir.path) {
			p.disarm(dir.path)
			back, _ := regular.Read(p.openFile, dir.path+"/gitdir", maxPath)
			if top := p.plainDir(filepath.Dir(from(dir.path, trimLine(string(back))))); top != "" {
				p.disarmRepo(top)
			}
			continue
		}
		back := trimLine(p.read(p.protect(dir.path + "/gitdir")))
		if back != "" && !p.guardWorktree(from(dir.path, strings.TrimSuffix(back, "/.git"))) {
			// Inside, this worktree seems to be gone, and git would prune its index and HEAD.
			p.cover(dir.path, layout.Protect)
		}
		p.guardGitDir(dir.path, "")
	}
}

func (p *planner) guardModules(dir node, depth int) {
	if !dir.isDir() || !p.writable(dir.path) || !p.first("modules", dir.path) {
		return
	}
	if depth > maxModuleDepth {
		p.fail(dir.path, errors.New("nested too deeply"))
	}
	isModule := p.isModule(dir.path)
	if isModule || p.isNewRepo(dir.path) && p.lstat(dir.path+"/HEAD").exists() {
		p.guardGitDir(dir.path, "")
	}
	// The search goes on below a submodule, or a config planted further up would hide the real ones.
	for _, entry := range p.listAll(dir.path) {
		path := dir.path + "/" + entry.Name()
		own := isModule && depth > 0 && slices.Contains(gitsOwnDirs[:], entry.Name())
		if !entry.Type().IsRegular() && (!own || p.isModule(path)) {
			p.guardModules(p.resolve(path), depth+1)
		}
	}
}

// isModule knows a submodule's git directory by its config, which is protected. Its HEAD could be moved aside for one start.
func (p *planner) isModule(dir string) bool {
	config := p.resolve(dir + "/config")
	return config.exists() && !config.isDir()
}

// gitsOwnDirs are the large directories in a git directory.
var gitsOwnDirs = [...]string{"objects", "refs", "logs", "lfs", "rr-cache"}

// userConfigFiles returns where git looks for the system's and the user's settings.
func userConfigFiles(h host.Host) []string {
	files := []string{"/etc/gitconfig", xdgGitDir(h) + "/config", h.Home + "/.gitconfig"}
	for _, name := range []string{"GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"} {
		if path := h.Getenv(name); filepath.IsAbs(path) {
			files = append(files, path)
		}
	}
	return files
}

func xdgGitDir(h host.Host) string {
	if dir := h.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return dir + "/git"
	}
	return h.Home + "/.config/git"
}

func expandHome(h host.Host, path string) string {
	for _, prefix := range []string{"~/", "~" + h.Getenv("USER") + "/"} {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			return h.Home + "/" + rest
		}
	}
	return path
}
