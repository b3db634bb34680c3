package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// The scan's limits. It goes level by level, so the deepest directories are the first to be left out.
const (
	scanDepth     = 3
	maxScanDirs   = 1000
	maxScanNames  = 20_000
	maxNamesInDir = 5000
	// laterScanScale is how much further a scan goes during and after a run.
	laterScanScale = 10
)

// foundFile, in the state directory, lists what the last scan met.
const foundFile = "guarded-paths"

// scan guards what the patterns match.
func (p *planner) scan() {
	// A .git planted in .claude makes that directory a workspace.
	for _, pat := range patterns {
		if pat.below != "" && pat.matchesName(filepath.Base(p.Root)) {
			p.guard(filepath.Join(p.Root, pat.below))
		}
	}
	cut := p.walk([]string{p.Root})
	if p.cut = cut != ""; p.run != nil {
		if p.cut && !p.run.base.cut {
			p.run.reportOnce("the scan for new secrets and settings reached its limit in %s: check what the run left there", p.show(cut))
		}
		return
	}

	path := filepath.Join(p.stateDir, foundFile)
	last, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if cut != "" {
		// What was guarded stays so, however many files a sandbox has piled in front of it.
		for name := range strings.SplitSeq(string(last), "\x00") {
			if filepath.IsLocal(name) && p.plainDir(filepath.Dir(filepath.Join(p.Root, name))) != "" {
				p.visit(filepath.Join(p.Root, name))
			}
		}
		// This notice goes first, where no number of others can crowd it out.
		p.notices = slices.Insert(p.notices, 0, "the scan for secrets and settings reached its limit in "+p.show(cut)+
			": new ones there or further on may be unguarded")
	}
	slices.Sort(p.found)
	if now := strings.Join(slices.Compact(p.found), "\x00"); err == nil && p.err == nil && now != string(last) {
		err = regular.Cache(path, now)
	}
	if err != nil && p.err == nil {
		p.err = hint.With(fmt.Errorf("recording the workspace's guards: %w", err),
			"check that "+p.stateDir+" is yours, and that its disk has room")
	}
}

// depth counts the directories from the top down to dir.
func (w Workspace) depth(dir string) int {
	if w.Folders {
		return strings.Count(dir[len(w.Root):], "/") - 1
	}
	return strings.Count(dir[len(w.Root):], "/")
}

// walk follows no link. It returns the first directory that it could not read to the end, if any.
func (p *planner) walk(level []string) (cut string) {
	dirs, names := 0, 0
	// A run may add directories, but no number of them can crowd out those that the start has scanned.
	scale := 1
	if p.run != nil && !p.run.base.cut {
		scale = laterScanScale
	}
	for len(level) > 0 && p.err == nil {
		var next []string
		for i, dir := range level {
			if dirs++; (dirs > scale*maxScanDirs || names > scale*maxScanNames) && (p.run == nil || !p.run.base.dirs[dir]) {
				cut, p.passed = cmp.Or(cut, dir), append(p.passed, dir)
				continue
			}
			p.dirs[dir] = true
			p.readAhead(level[i:])
			entries, more := p.list(dir)
			names += len(entries)
			next = append(next, p.visitAll(dir, entries)...)
			if more {
				cut = dir
				p.visit(dir + "/.git")
				for _, pat := range patterns {
					p.visit(dir + "/" + pat.name)
				}
				next = append(next, p.scannedIn(dir)...)
			}
		}
		slices.Sort(next)
		level = slices.Compact(next)
	}
	return cut
}

// scannedIn returns the directories in dir that the start has scanned.
func (p *planner) scannedIn(dir string) (dirs []string) {
	if p.run != nil {
		for old := range p.run.base.dirs {
			if filepath.Dir(old) == dir && p.lstat(old).isDir() {
				dirs = append(dirs, old)
			}
		}
	}
	return dirs
}

// visitAll guards a directory's entries, and returns those that the scan is to enter.
func (p *planner) visitAll(dir string, entries []fs.DirEntry) (below []string) {
	rules := len(p.Guards.Mask)+len(p.Guards.Protect) > 0
	var initials [256]bool // spares most names the patterns
	for i := range patterns {
		initials[patterns[i].name[0]|0x20] = true
	}
	for _, entry := range entries {
		name := entry.Name()
		if name == "HEAD" {
			p.noteBare(dir)
		}
		switch {
		case (initials[name[0]|0x20] && notable(name) || rules && p.asked(dir+"/"+name) != "") && p.visit(dir+"/"+name):
		case !entry.IsDir() || slices.Contains(dependencyDirs[:], name) || strings.HasPrefix(name, quarantine.AsidePrefix):
		case p.depth(dir) < scanDepth:
			below = append(below, dir+"/"+name)
		default:
			p.passed = append(p.passed, dir+"/"+name)
		}
	}
	return below
}

func notable(name string) bool {
	for i := range patterns {
		if patterns[i].name[0]|0x20 == name[0]|0x20 && patterns[i].matchesName(name) {
			return true
		}
	}
	return name == ".git"
}

// visit guards a directory entry. It reports whether the scan has no need to look inside.
func (p *planner) visit(path string) (whole bool) {
	if !p.lstat(path).exists() {
		return true
	}
	p.found = append(p.found, path[len(p.Root)+1:])
	name := filepath.Base(path)
	if name == ".git" {
		p.guardRepo(filepath.Dir(path))
		return true
	}
	for _, pat := range patterns {
		if pat.below != "" && pat.matchesName(name) {
			p.guard(path + "/" + pat.below)
		}
	}
	p.guard(path)
	if classify(path) != layout.Mask && p.asked(path) != layout.Mask || p.exposed(path) {
		return false
	}
	// A directory that came with the run was filled before it was masked.
	p.masked[path] = true
	return !p.moves() || p.run.base.masked[path]
}

// guard gives a path what the patterns ask for.
func (p *planner) guard(path string) {
	asked := p.asked(path)
	guard := classify(path)
	if strength(asked) > strength(guard) {
		guard = asked
	}
	if guard == "" || p.exposed(path) {
		return
	}
	if p.run != nil && !p.final && p.newRepoOf(path) != "" && asked != layout.Mask {
		return
	}
	// A mask needs no trust, and leaves a new file where it is. So it comes on top of this guard, never in its place.
	if classify(path) == layout.Protect || guard == layout.Protect || p.matching(p.Guards.Protect, path) != "" && asked == layout.Mask {
		p.guardSetting(path)
	}
	if guard == layout.Mask {
		p.guardSecret(path, asked)
	}
}

func (p *planner) guardSetting(path string) {
	if isEditorDir(path) {
		defer turnOn(&p.lenient)()
	}
	if p.protect(path).exists() && p.lenient && p.moves() && !p.run.base.known.holds(path) && (!p.run.base.cut || p.changed(p.lstat(path))) {
		p.run.reportOnce("%s appeared during the run, and was left in place: check it before your editor opens it", p.show(path))
	}
}

func (p *planner) guardSecret(path string, asked layout.Guard) {
	back := turnOn(&p.lenient)
	n := p.resolve(path)
	back()
	switch {
	case !n.exists() || !p.writable(n.path) || asked == "" && p.isEnvironment(path, n) || !p.first("secret", n.path, string(asked)):
	case host.Within(n.path, p.Root):
		p.notice("%s leads to the whole workspace, which cannot be masked", p.show(path))
	case asked == layout.Mask:
		p.cover(n.path, layout.Mask) // even if git tracks it
		p.masked[path] = true
		for dir := filepath.Dir(path); host.Within(p.Root, dir); dir = filepath.Dir(dir) {
			if p.plainDir(dir) != "" {
				p.guardRepo(dir) // see checkSplit
			}
		}
	default:
		p.secrets = append(p.secrets, n)
	}
}

// isEnvironment reports whether n, which path leads to, is a Python environment: those are often called .env.
// A sandbox cannot put these markers in a directory that is masked.
func (p *planner) isEnvironment(path string, n node) bool {
	return n.isDir() && strings.HasPrefix(filepath.Base(path), ".env") &&
		(p.lstat(n.path+"/pyvenv.cfg").isFile() || p.lstat(n.path+"/conda-meta").isDir())
}

// protect makes a path read-only, along with what the links in it lead to.
func (p *planner) protect(path string) node {
	n := p.resolve(path)
	if !n.exists() {
		return n
	}
	if t, name := p.locate(n.path); t != nil && name == "." {
		p.notice("%s leads to the whole workspace, which stays writable", p.show(path))
		return n
	}
	if !p.hold(n) {
		return node{}
	}
	if n.isDir() && p.first("protect", n.path) {
		// Of a directory outside, such as the user's own hooks, only the first level is worth a look.
		depth := 0
		if p.writable(n.path) {
			depth = scanDepth
		}
		p.protectLinks(n.path, depth)
	}
	return n
}

func (p *planner) protectLinks(dir string, depth int) {
	for _, entry := range p.listAll(dir) {
		switch path := dir + "/" + entry.Name(); {
		case entry.Type()&fs.ModeSymlink != 0:
			// A link to a directory outside leads to nothing that the sandbox can write.
			if n := p.resolve(path); n.exists() && p.writable(n.path) {
				p.protect(path)
			}
		case entry.IsDir():
			if depth > 0 && !slices.Contains(dependencyDirs[:], entry.Name()) {
				p.protectLinks(path, depth-1)
			}
		case !strings.HasSuffix(path, ".sample") && p.writable(path):
			p.checkNames(p.lstat(path))
		}
	}
}

// listAll lists a directory in which no entry may be missed.
func (p *planner) listAll(dir string) []fs.DirEntry {
	if !p.step() {
		return nil
	}
	entries, more := p.list(dir)
	if p.steps += len(entries); more && p.writable(dir) {
		p.fail(dir, fmt.Errorf("over %d entries", maxNamesInDir))
	}
	return entries
}
