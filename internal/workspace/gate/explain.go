package gate

import (
	"bytes"
	"os"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// Grounds say what a gate would do with one path.
type Grounds struct {
	rules.Grounds
	// Tracked says that git tracks it.
	Tracked bool
}

// Explain returns the grounds for a path, with no copy made. via is the path that led there, which may be a guarded link.
// Of o it needs Host, Store, Root, GitDirs and Guards.
func Explain(o Options, path string, isDir bool, via string) (Grounds, error) {
	scratch, err := os.MkdirTemp(o.Store.Cache, "why-")
	if err != nil {
		return Grounds{}, err
	}
	defer os.RemoveAll(scratch)
	g := newGate(o, scratch, nil)
	defer g.letGo()
	if g.userTop, err = safefs.OpenDir(o.Root); err != nil {
		return Grounds{}, err
	}
	if o.Guards.Git != spec.GitHidden {
		outside := map[string]string{}
		for _, dir := range o.GitDirs {
			outside[dir] = scratch
		}
		g.repos, err = git.OpenMirror(git.Options{Host: g.Host, Root: o.Root, Copy: scratch, Outside: outside, StateDir: scratch, SharedDir: scratch})
		if err != nil {
			return Grounds{}, err
		}
	}
	g.settings.Guards = guardsOf(o.Guards)
	g.refreshRules()
	names, _ := g.userTop.List()
	for _, name := range append(names, safefs.Entry{Name: via}) {
		if g.isGuardedLink(name.Name) && !slices.Contains(g.settings.Links, store.Path(name.Name)) {
			g.settings.Links = append(g.settings.Links, store.Path(name.Name))
		}
	}
	g.refreshRules()
	return g.grounds(path, isDir), nil
}

func (g *Gate) grounds(path string, isDir bool) Grounds {
	why := Grounds{Grounds: g.rules.Explain(path, isDir)}
	c, _ := g.userTop.ReadPath(path)
	defer c.Close()
	// Settings with no token in them are shown as they are.
	if why.Secret == secrets.Scrubbed && why.Protect.At != "" && why.Protect.Reason != rules.ReasonDotenv && !needsStandIns(path, c) {
		why.Secret, why.Mask = secrets.None, rules.Cause{}
	}
	if c == nil || !c.IsRegular() {
		return why
	}
	if g.isPublic(path, c) {
		why.Secret, why.Mask = secrets.None, rules.Cause{}
	}
	if g.repos != nil && c.InMemory() {
		_, why.Tracked = g.repos.Committed(path, c.Data)
	}
	if why.Mask.At == "" && !why.Tracked && !g.rules.Exposed(path) && hasSecretContent(c) {
		why.Secret, why.Mask = secrets.Hidden, rules.Cause{At: path, BuiltIn: "a file that holds a private key or a token"}
	}
	return why
}

func needsStandIns(path string, c *safefs.Content) bool {
	if c == nil || !c.IsRegular() {
		return false
	}
	shown, ok := secrets.Scrub(path, c.Data, func(string) string { return store.StandInPrefix })
	return !ok || !c.InMemory() || !bytes.Equal(shown, c.Data)
}

func hasSecretContent(c *safefs.Content) bool {
	return c != nil && c.IsRegular() && c.Size <= secrets.MaxSniff && secrets.InContent(c.Data)
}

// checkExposed refuses an --expose that lifts nothing.
func (g *Gate) checkExposed() error {
	return g.rules.CheckExposed(g.Root, func(path string) bool {
		c, _ := g.userTop.ReadPath(path)
		defer c.Close()
		return hasSecretContent(c)
	})
}
