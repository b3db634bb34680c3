package gate

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

const (
	// maxHops is how many links Linux follows in one path.
	maxHops = 40
	// maxGitDirNames bounds the search of a directory that is about to become a repository.
	maxGitDirNames = 100_000

	reasonSecret = "your version has secrets that the sandbox does not see"
)

// A verdict says why a change does not land. The zero verdict lets it.
type verdict struct {
	// top is the protected path that the change is at or below.
	top, reason string
}

func (v verdict) refused() bool { return v.reason != "" }

// judge decides on the sandbox's version of a file, or with nil on its removal. The caller holds p.landing.
func (p *pass) judge(e *entry, c *safefs.Content) verdict {
	if v := p.judgeStrictly(e, c); v.refused() || p.rules.Exposed(e.path) {
		return v
	}
	v := p.judgeName(e, c)
	if v.refused() && p.userHad(e.path, c) {
		return verdict{}
	}
	return v
}

// judgeStrictly has the refusals that hold whatever the content, and whoever wrote it first.
func (p *pass) judgeStrictly(e *entry, c *safefs.Content) verdict {
	var reason string
	switch {
	case e.in.misspelt || rules.IsGitName(e.name):
		reason = "some file systems take that name for .git"
	case e.has(hidden | altered):
		reason = reasonSecret
	case p.rules.ReadOnly(e.path):
		reason = "you protected it"
	case p.rules.Masked(e.path) && !e.userNow.Exists():
		reason = "you masked it"
	case c != nil:
		reason = p.judgeLayout(e, c)
	case isObject(e) && !leftWithRepository(e):
		reason = "it would remove an object of a bare repository"
	}
	return verdict{e.path, reason}
}

func (p *pass) judgeName(e *entry, c *safefs.Content) verdict {
	if top, reason := p.rules.Protected(e.path); top != "" {
		return verdict{top, reason}
	}
	isLink := c != nil && c.IsLink()
	if (isLink || e.userNow.IsLink()) && p.rules.LeadsToProtected(e.path) {
		return verdict{e.path, "a link in the place of a directory that holds settings"}
	} else if isLink {
		return verdict{e.path, p.judgeLink(e.path, string(c.Data))}
	}
	return verdict{}
}

func (p *pass) userHad(path string, c *safefs.Content) bool {
	switch {
	case p.repos == nil:
		return false
	case c == nil:
		return p.repos.UserHad(path, 0, nil)
	}
	return c.InMemory() && p.repos.UserHad(path, c.FileMode(), c.Data)
}

func (p *pass) isGuardedDirectory(e *entry) bool {
	top, _ := p.rules.Protected(e.path + "/")
	return top != "" || e.in.misspelt || rules.IsGitName(e.name) || p.rules.Masked(e.path)
}

// judgeLink returns what is wrong with a link, or "". Package managers link to anywhere, so their directories are left alone.
func (p *pass) judgeLink(link, target string) string {
	dir, _ := safefs.Split(link)
	if slices.ContainsFunc(strings.Split(dir, "/"), rules.IsDependency) {
		return ""
	}
	end, inside := p.follow(dir, target)
	switch {
	case !inside:
		return "a link that leads out of the workspace, or into a git or dependency directory"
	case end != "" && p.rules.Secret(end, false) != secrets.None:
		return "a link to a secret"
	}
	return ""
}

// follow returns where a link in dir leads in the user's tree, and reports whether it stays among the workspace's own files.
//
// A ".." after a name is refused: that name could become a link later. So is a way through a dependency directory, whose
// links are not judged. So no chain of the sandbox's links can lead out, in whatever order they land.
func (g *Gate) follow(dir, target string) (end string, inside bool) {
	var rest []string
	for range maxHops {
		if path.IsAbs(target) {
			var within bool
			if target, within = strings.CutPrefix(target+"/", g.Root+"/"); !within {
				return "", false
			}
			dir = ""
		}
		names := slices.DeleteFunc(strings.Split(target, "/"), func(name string) bool { return name == "" || name == "." })
		for ; len(names) > 0 && names[0] == ".." && dir != ""; names = names[1:] {
			dir, _ = safefs.Split(dir)
		}
		rest, target = append(names, rest...), ""
		for target == "" && len(rest) > 0 {
			name := rest[0]
			if rest = rest[1:]; name == ".." || rules.IsGitName(name) || rules.IsDependency(name) {
				return "", false
			}
			if target = g.readUsersLink(safefs.Join(dir, name)); target == "" {
				dir = safefs.Join(dir, name)
			}
		}
		if target == "" {
			return dir, true
		}
	}
	return "", false
}

// readUsersLink returns "" if there is no link at path.
func (g *Gate) readUsersLink(path string) string {
	parent, name := safefs.Split(path)
	dir, err := g.userTop.Walk(parent, false)
	if err != nil {
		return ""
	}
	defer dir.Close()
	target, _ := dir.Readlink(name)
	return target
}

// Git takes any directory with a HEAD for a repository, whatever its name. The functions below keep such a directory free of
// what git would run: nothing unsafe lands below a HEAD, and no HEAD lands above something unsafe.

// judgeLayout returns why a file would make a bare repository unsafe, or "".
func (p *pass) judgeLayout(e *entry, c *safefs.Content) string {
	read := func() ([]byte, error) {
		if !c.InMemory() {
			return nil, errors.New("too large")
		}
		return c.Data, nil
	}
	for d := e.in; d != nil; d = d.parent {
		if !p.isGitDir(d.path) {
			continue
		}
		rel := rules.Fold(strings.TrimPrefix(e.path[len(d.path):], "/"))
		if why := git.UnsafeInGitDir(rel, c.FileMode(), read); why != "" {
			return "in a bare repository, " + why
		} else if e.userNow.Exists() && !git.MayReplaceInGitDir(rel) {
			return "it would replace an object or the config of a bare repository"
		}
	}
	if !isHead(e.name) || !looksLikeHead(c) || p.isGitDir(e.in.path) {
		return ""
	}
	dir, err := e.in.user.open()
	if err != nil || dir != nil && holdsUnsafe(dir) {
		return "git would take its directory for a repository, and run what is there"
	}
	return ""
}

func isObject(e *entry) bool { return git.IsObjectFile(rules.Fold(e.path)) }

// leftWithRepository reports whether the copy no longer has the git directory of an object. Only then may the object go.
func leftWithRepository(object *entry) bool {
	gitDir, err := object.in.parent.parent.copy.open()
	return gitDir == nil && err == nil
}

func isHead(name string) bool { return rules.Fold(name) == "head" }

func looksLikeHead(c *safefs.Content) bool {
	return !c.InMemory() || git.LooksLikeHead(c.FileMode(), c.Data)
}

// isGitDir reports whether the user's directory has a HEAD. The caller holds p.landing.
func (p *pass) isGitDir(dir string) bool {
	p.shared.Lock()
	defer p.shared.Unlock()
	has, known := p.gitDirs[dir]
	if !known {
		has = headIn(p.userTop, dir)
		p.gitDirs[dir] = has
	}
	return has
}

func (p *pass) inGitDir(path string) bool {
	for path != "" {
		if path, _ = safefs.Split(path); p.isGitDir(path) {
			return true
		}
	}
	return false
}

func headIn(top *safefs.Dir, dir string) bool {
	c, err := top.ReadPath(safefs.Join(dir, "HEAD"))
	if err != nil {
		return true
	}
	defer c.Close()
	return c != nil && looksLikeHead(c)
}

func hasHead(d *place) bool {
	dir, _ := d.user.open()
	return dir != nil && headIn(dir, "")
}

// noteLanded keeps isGitDir true to the user's tree.
func (p *pass) noteLanded(e *entry) {
	if isHead(e.name) {
		p.shared.Lock()
		defer p.shared.Unlock()
		delete(p.gitDirs, e.in.path)
	}
}

// holdsUnsafe reports whether a directory has anything that must not be in a repository, or cannot be searched to the end.
func holdsUnsafe(dir *safefs.Dir) bool {
	count := 0
	return dir.WalkAll("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		info, err := parent.Stat(name.Name)
		if count++; err != nil || count > maxGitDirNames {
			return false, fs.ErrInvalid
		} else if info.IsDir() {
			return true, nil
		}
		read := func() ([]byte, error) {
			c, err := parent.Read(name.Name, info)
			if err != nil {
				return nil, err
			}
			defer c.Close()
			if !c.InMemory() {
				return nil, fs.ErrInvalid
			}
			return c.Data, nil
		}
		if git.UnsafeInGitDir(rules.Fold(safefs.Join(below, name.Name)), info.FileMode(), read) != "" {
			return false, fs.ErrInvalid
		}
		return false, nil
	}) != nil
}
