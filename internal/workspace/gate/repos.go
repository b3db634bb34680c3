package gate

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// maxLinks bounds the user's links whose targets get their guard.
const maxLinks = 4096

// openRepositories opens the mirror of the git directories, unless they are hidden.
func (g *Gate) openRepositories() (err error) {
	if g.repos != nil {
		err, g.repos = g.repos.Close(), nil
	}
	if err != nil || g.settings.Guards.Git == spec.GitHidden {
		return err
	}
	outside := map[string]string{}
	for _, dir := range g.settings.GitDirs {
		outside[string(dir)] = g.outsideCopy(string(dir))
		if err := os.MkdirAll(outside[string(dir)], 0o700); err != nil {
			return err
		}
	}
	g.allRepos = true
	g.repos, err = git.OpenMirror(git.Options{
		Host: g.Host, Root: g.Root, Copy: g.files, Outside: outside,
		StateDir: filepath.Join(g.dir, gitStateDir), SharedDir: g.Box.Repositories(), LendDir: g.ObjectsAt,
		Open: g.settings.Guards.Git == spec.GitOpen, Segment: g.History.Segment, Twin: g.twin, Shared: g.Shared, AlwaysLend: g.settings.Wall == string(spec.VM),
		Watch:  func(key, dir string) { g.addWatch(dir, watched{path: key}) },
		Notify: func(line string) { g.notes.add("%s", line) },
		IsProtected: func(path string) bool {
			top, _ := g.rules.Protected(path)
			return top != ""
		},
	})
	return err
}

// noteRepository tells the mirror of a .git entry that has come, changed or gone.
func (p *pass) noteRepository(e *entry) error {
	identify := func(info safefs.Info) stamp {
		if info.IsDir() {
			return digest(info.Inode)
		}
		return stampOf(info)
	}
	if p.list != nil {
		return nil
	}
	if len(e.children) > 0 {
		p.forget(e)
	}
	// The user has made one in a lent directory, which shows it as it is until the next start ends the loan.
	if e.in.lower == lowerShown && e.userNow.Exists() && !e.copyNow.Exists() {
		if err := p.removeFromCopy(e, true); err != nil {
			return err
		}
		e.state = state{user: identify(e.userNow), flags: repository}
		return nil
	}
	now := state{user: identify(e.userNow), copy: identify(e.copyNow), flags: repository}
	if e.user == 0 && now.user == 0 && now.copy != 0 && p.guardsBelow(e.in.path) {
		if now != e.state {
			p.notes.add("%s stays in the sandbox: with it, a paddock that is started there would not know your masks and protected paths", msg.Quote(e.path))
		}
	} else if now != e.state && p.repos != nil && !e.copyNow.IsWhiteout() {
		if e.name == ".git" {
			p.repos.Found(e.path)
		}
		p.reposChanged.Store(true)
	}
	e.state = now
	return nil
}

// guardsBelow reports whether the user's own --mask or --protect holds for something in a subdirectory. A .git there would make
// it a workspace of its own.
func (g *Gate) guardsBelow(dir string) bool {
	guards := g.settings.Guards
	named := slices.ContainsFunc(slices.Concat(guards.Mask, guards.Protect), func(pattern string) bool { return rules.MayMatchBelow(pattern, dir) })
	masked := slices.ContainsFunc(g.special.with(hidden|altered), func(path string) bool { return safefs.Under(dir, path) && g.rules.Masked(path) })
	return dir != "" && (named || masked)
}

// syncRepositories carries git's own files, now that the others are where they belong.
func (p *pass) syncRepositories() {
	p.reposDue = time.Time{}
	if p.repos == nil {
		return
	}
	all := p.special.takeChanged() || p.allRepos || p.reposChanged.Load() || p.release != nil || p.boundary && p.reposMidway
	if !all && !p.repos.Dirty() && !p.reposAgain {
		return
	}
	var result git.Result
	err := p.lock()
	if err == nil {
		result, err = p.repos.Sync(p.ctx, git.Pass{
			All: all, Land: !p.settings.Review || p.release != nil && p.release(""), Boundary: p.boundary, Idle: p.idle,
			Quarantined: p.special.with(quarantined), Altered: p.special.with(altered),
		})
	}
	p.allRepos, p.reposAgain, p.reposFailure, p.reposMidway = err != nil, result.Again, err, !p.boundary
	if err != nil && p.ctx.Err() == nil {
		p.notes.add("git's files are not in step yet: %s", describe(err))
	}
	if !result.Again {
		p.reposWait = 0
	} else {
		p.reposWait = min(max(2*p.reposWait, 2*retryAfter), 10*time.Second)
		p.reposDue = time.Now().Add(p.reposWait)
	}
	for _, path := range result.Entries {
		if !filepath.IsAbs(path) {
			p.schedule.now(path, itself)
		}
	}
	if result.Changed {
		// What is tracked decides what is shown of a secret, and what the user already had.
		for _, path := range p.special.with(hidden | altered | quarantined) {
			p.schedule.now(path, itself|verdicts)
		}
	}
}

// twin reports whether a file is the same on both sides. The stamps vouch for what the paths lead to.
func (g *Gate) twin(path string, user, inside *unix.Stat_t) bool {
	n := g.base.find(path)
	return n != nil && !n.has(isDir|hidden|altered|quarantined|repository) && n.user != 0 &&
		g.userTop.RawStat(path, user) == nil && stampOf(safefs.InfoOf(user)) == n.user &&
		g.copyTop.RawStat(path, inside) == nil && stampOf(safefs.InfoOf(inside)) == n.copy
}

// isGuardedLink reports whether a link at path must pass its guard on to its target.
func (g *Gate) isGuardedLink(path string) bool {
	top, _ := g.rules.Protected(path)
	return top != "" || g.rules.LeadsToProtected(path) || g.isSecretName(path, false)
}

// noteLink remembers a link of the user's that has a guarded name.
func (p *pass) noteLink(path string) {
	if !p.isGuardedLink(path) {
		return
	}
	p.settingsMu.Lock()
	defer p.settingsMu.Unlock()
	if len(p.settings.Links) < maxLinks && !slices.Contains(p.settings.Links, store.Path(path)) {
		p.settings.Links = append(p.settings.Links, store.Path(path))
	}
}

// findGuarded lists the paths that are guarded because of where the user's links and git settings lead.
// It also sets scrubAs.
func (g *Gate) findGuarded() (found rules.Found) {
	if g.repos != nil {
		named := g.repos.Protected()
		found.Protect, found.HookDirs, found.Programs = slices.Clone(named.Paths), named.HookDirs, named.Programs
	}
	g.scrubAs = map[string]string{}
	byName := rules.New(g.settings.Guards.spec(), rules.Found{IsHook: git.IsHookName})
	g.settings.Links = slices.DeleteFunc(g.settings.Links, func(link store.Path) bool {
		path := string(link)
		if g.readUsersLink(path) == "" {
			return true
		}
		target, passed := g.resolveUsersLink(path)
		found.Protect = append(found.Protect, passed...)
		switch {
		case target == "":
		case byName.Secret(path, false) == secrets.None:
			found.Protect = append(found.Protect, target)
		case byName.Secret(target, false) == secrets.None:
			found.Mask, found.Protect = append(found.Mask, target), append(found.Protect, target)
			if byName.Secret(path, false) == secrets.Scrubbed {
				g.scrubAs[target] = path
			}
		}
		return false
	})
	return found
}

// resolveUsersLink returns the path in the workspace where a link ends, whether that exists or not, or "" if it ends elsewhere.
// It also returns the workspace's other links on the way, since to change one of those is to aim this one anew.
func (g *Gate) resolveUsersLink(link string) (end string, passed []string) {
	inWorkspace := func(path string) string {
		if path == g.Root || !host.Within(g.Root, path) {
			return ""
		}
		return path[len(g.Root)+1:]
	}
	at, rest := g.Root, strings.Split(link, "/")
	for hops := 0; len(rest) > 0 && hops < maxHops; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if path := inWorkspace(next); path != "" && path != link {
			passed = append(passed, path)
		}
		hops++
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return inWorkspace(at), passed
}

// refreshRules takes up what findGuarded says now.
func (g *Gate) refreshRules() {
	found := g.findGuarded()
	if g.rules != nil && reflect.DeepEqual(found, g.found) {
		return
	}
	if g.rules != nil && !slices.Equal(found.Mask, g.found.Mask) {
		g.schedule.now("", userTree|verdicts)
	}
	g.found = found
	found.IsHook = git.IsHookName
	g.rules = rules.New(g.settings.Guards.spec(), found)
}
