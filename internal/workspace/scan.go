package workspace

import (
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
)

// The scan's limits. It goes level by level, so the deepest directories are the first to be left out.
const (
	scanDepth     = 3
	maxScanDirs   = 1000
	maxScanNames  = 20_000
	maxNamesInDir = 5000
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
	cut := p.walk()

	path := filepath.Join(p.stateDir, foundFile)
	last, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if cut != "" {
		// What was guarded stays so, however many files a sandbox has piled in front of it.
		for name := range strings.SplitSeq(string(last), "\x00") {
			if filepath.IsLocal(name) {
				p.visit(filepath.Join(p.Root, name))
			}
		}
		// This notice goes first, where no number of others can crowd it out.
		p.notices = slices.Insert(p.notices, 0, "the scan for secrets and settings reached its limit in "+p.show(cut)+
			": new ones there or further on may be unguarded")
	}
	slices.Sort(p.found)
	if now := strings.Join(slices.Compact(p.found), "\x00"); err == nil && p.err == nil && now != string(last) {
		err = replaceFile(path, now)
	}
	if err != nil && p.err == nil {
		p.err = hint.With(fmt.Errorf("recording the workspace's guards: %w", err),
			"check that "+p.stateDir+" is yours, and that its disk has room")
	}
}

// walk follows no link. It returns the first directory that it could not read to the end, if any.
func (p *planner) walk() (cut string) {
	dirs, names := 0, 0
	level := []string{p.Root}
	for depth := 0; depth <= scanDepth; depth++ {
		var next []string
		for _, dir := range level {
			if dirs++; dirs > maxScanDirs || names > maxScanNames || p.err != nil {
				return dir
			}
			entries, more := p.list(dir, maxNamesInDir)
			names += len(entries)
			for _, entry := range entries {
				name := entry.Name()
				if notable(name) && p.visit(dir+"/"+name) {
					continue
				}
				if entry.IsDir() && depth < scanDepth && !slices.Contains(dependencyDirs[:], name) {
					next = append(next, dir+"/"+name)
				}
			}
			if more {
				cut = dir
				p.visit(dir + "/.git")
				for _, pat := range patterns {
					p.visit(dir + "/" + pat.name)
				}
			}
		}
		slices.Sort(next)
		level = next
	}
	return cut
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
	if !p.resolve(path).exists() {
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
	return classify(path) == layout.Mask
}

// guard gives a path what the patterns ask for.
func (p *planner) guard(path string) {
	switch classify(path) {
	case layout.Protect:
		p.protect(path)
	case layout.Mask:
		n := p.resolve(path)
		if !n.exists() || !p.writable(n.path) || p.isEnvironment(path, n) || !p.first("secret", n.path) {
			return
		}
		if host.Within(n.path, p.Root) {
			p.notice("%s leads to the whole workspace, which cannot be masked", p.show(path))
			return
		}
		p.secrets = append(p.secrets, n)
	case layout.Pin:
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
	if !n.exists() || !p.first("protect", n.path) {
		return n
	}
	if t, name := p.locate(n.path); t != nil && name == "." {
		p.notice("%s leads to the whole workspace, which stays writable", p.show(path))
		return n
	}
	p.cover(n.path, layout.Protect)
	if n.isDir() {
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
	entries, more := p.list(dir, maxNamesInDir)
	if p.steps += len(entries); more && p.writable(dir) {
		p.fail(dir, fmt.Errorf("over %d entries", maxNamesInDir))
	}
	return entries
}
