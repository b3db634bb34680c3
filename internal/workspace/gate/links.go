package gate

import (
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// Links matter to the gate in two ways. A link that the sandbox makes must not lead out of the workspace or to a secret.
// And a link of the user's with a guarded name, such as .env, passes its guard on to its target.

const (
	// maxHops is how many links Linux follows in one path.
	maxHops = 40
	// maxLinks bounds the number of the user's links that pass their guard on.
	maxLinks = 4096
)

// checkLink returns why the sandbox's link may not land, or "" if it may. Links in dependency directories are not
// checked, because package managers link to anywhere.
func (p *pass) checkLink(link, target string) string {
	dir, _ := safefs.Split(link)
	if slices.ContainsFunc(strings.Split(dir, "/"), rules.IsDependency) {
		return ""
	}
	end, inside := p.confinedTarget(dir, target)
	switch {
	case !inside:
		return "a link that leads out of the workspace, or into a git or dependency directory"
	case end != "" && p.rules.Secret(end, rules.AsFile) != secrets.None:
		return "a link to a secret"
	}
	return ""
}

// confinedTarget returns where a link in dir with the given target would lead in the user's tree, and reports whether
// it stays among the workspace's own files.
//
// It is stricter than path resolution, and so cannot use host.Follow. It refuses a ".." that comes after a name, because
// that name could become a link later. It also refuses a path through a dependency directory, whose links are not
// checked. As a result, no chain of the sandbox's links can lead out, in whatever order they land.
func (g *Gate) confinedTarget(dir, target string) (end string, inside bool) {
	var rest []string
	for range maxHops {
		if path.IsAbs(target) {
			relative, inWorkspace := strings.CutPrefix(target+"/", g.Root+"/")
			if !inWorkspace {
				return "", false
			}
			dir, target = "", relative
		}
		names := slices.DeleteFunc(strings.Split(target, "/"), func(name string) bool { return name == "" || name == "." })
		for len(names) > 0 && names[0] == ".." && dir != "" {
			dir, _ = safefs.Split(dir)
			names = names[1:]
		}
		rest = append(names, rest...)
		// Walk on until the next link, or the end.
		target = ""
		for target == "" && len(rest) > 0 {
			name := rest[0]
			rest = rest[1:]
			if name == ".." || rules.IsGitName(name) || rules.IsDependency(name) {
				return "", false
			}
			target = g.readUsersLink(safefs.Join(dir, name))
			if target == "" {
				dir = safefs.Join(dir, name)
			}
		}
		if target == "" {
			return dir, true
		}
	}
	return "", false
}

// readUsersLink returns the target of the user's link at path, or "" if there is no link.
func (g *Gate) readUsersLink(path string) string {
	parent, name := safefs.Split(path)
	dir, err := g.userRoot.Walk(parent, failIfMissing)
	if err != nil {
		return ""
	}
	defer dir.Close()
	target, _ := dir.Readlink(name)
	return target
}

// isGuardedLink reports whether a link at path must pass its guard on to its target.
func (g *Gate) isGuardedLink(path string) bool {
	top, _ := g.rules.Protected(path)
	return top != "" || g.rules.LeadsToProtected(path) || g.isSecretFile(path)
}

// noteLink remembers a link of the user's if it has a guarded name.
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

// findGuarded returns the paths that are guarded because the user's links or git settings lead to them. It also
// rebuilds g.scrubAs, and forgets the remembered links that no longer exist.
func (g *Gate) findGuarded() (found rules.Found) {
	if g.repos != nil {
		named := g.repos.Protected()
		found = rules.Found{Protect: slices.Clone(named.Paths), HookDirs: named.HookDirs, Programs: named.Programs}
	}
	g.settings.Links = slices.DeleteFunc(g.settings.Links, func(link store.Path) bool {
		return g.readUsersLink(string(link)) == ""
	})
	g.scrubAs = map[string]string{}
	byName := rules.New(g.settings.Guards.spec(), rules.Found{IsHook: git.IsHookName})
	for _, stored := range g.settings.Links {
		link := string(stored)
		target, passed := g.followUsersLink(link)
		found.Protect = append(found.Protect, passed...)
		linkKind := byName.Secret(link, rules.AsFile)
		switch {
		case target == "":
			// The link leads out of the workspace.
		case linkKind == secrets.None:
			found.Protect = append(found.Protect, target)
		case byName.Secret(target, rules.AsFile) == secrets.None:
			found.Mask = append(found.Mask, target)
			found.Protect = append(found.Protect, target)
			if linkKind == secrets.Scrubbed {
				g.scrubAs[target] = link
			}
		}
	}
	return found
}

// followUsersLink returns the path in the workspace at which a link ends, whether that path exists or not. It returns
// "" if the link ends elsewhere. passed holds the workspace's other links on the way, because changing one of them
// would redirect this link too.
func (g *Gate) followUsersLink(link string) (end string, passed []string) {
	// During a run, the user may move the workspace and leave a link to it at Root.
	root, _ := host.Follow(g.Root)
	inWorkspace := func(path string) string {
		if path == root || !host.Within(root, path) {
			return ""
		}
		return path[len(root)+1:]
	}
	resolved, links := host.Follow(filepath.Join(root, link))
	for _, hop := range links {
		if path := inWorkspace(hop.Path); path != "" && path != link {
			passed = append(passed, path)
		}
	}
	return inWorkspace(resolved), passed
}

// refreshRules rebuilds g.rules if the result of findGuarded has changed. A change to the masks schedules every file
// to be checked again.
func (g *Gate) refreshRules() {
	found := g.findGuarded()
	if g.rules != nil && reflect.DeepEqual(found, g.foundPaths) {
		return
	}
	if g.rules != nil && !slices.Equal(found.Mask, g.foundPaths.Mask) {
		g.schedule.add("", scopeUserTree|scopeRecheck)
	}
	g.foundPaths = found
	found.IsHook = git.IsHookName
	g.rules = rules.New(g.settings.Guards.spec(), found)
}
