package workspace

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// Grounds say what the patterns make of a path, whether it exists or not. The plan's covers say what came of that.
type Grounds struct {
	// Guard is what is asked for At, which is the path or a directory above it. It is empty if nothing is.
	Guard layout.Guard
	At    string
	// Asked is the pattern of the Guards that asks, and BuiltIn the one of paddock's. With neither, git reads the path.
	Asked, BuiltIn string
	// Exposed is the pattern that lifts the guard.
	Exposed string
	// Unscanned is set if the pattern is not looked for there.
	Unscanned bool
	// Quarantined is set if the path would be moved, and not just covered, on appearing during a run.
	Quarantined bool
}

// Explain returns the grounds for a real path, as the start saw the workspace.
func (g *Guard) Explain(path string) (why Grounds) {
	for at := path; at != "/" && at != g.Root; at = filepath.Dir(at) {
		if r := g.matching(g.Guards.Expose, at); r != "" {
			why.Exposed = r
		}
		here := g.groundsAt(at)
		if here.Guard != "" && (why.Guard == "" || why.Unscanned || !here.Unscanned && strength(here.Guard) > strength(why.Guard)) {
			here.Exposed = why.Exposed
			why = here
		}
	}
	why.Quarantined = why.Guard == layout.Protect && !isEditorDir(why.At)
	return why
}

func (g *Guard) groundsAt(at string) Grounds {
	why, foundIn := Grounds{At: at}, filepath.Dir(at)
	pat, builtIn := patternFor(at)
	switch asked := g.asked(at); {
	case asked != "" && strength(asked) >= strength(pat.guard):
		why.Guard, why.Asked = asked, g.matching(slices.Concat(g.Guards.Mask, g.Guards.Protect), at)
		if !rule(why.Asked).floats() {
			return why
		}
	case builtIn && host.Within(g.Root, at):
		if why.Guard, why.BuiltIn = pat.guard, filepath.Join(pat.name, pat.below); pat.below != "" && foundIn != g.Root {
			foundIn = filepath.Dir(foundIn)
		}
	case g.first.absent[at] && filepath.Base(at) != ".git" && g.Guards.Git != spec.GitOpen && !g.leadsToAsked(at):
		why.Guard = layout.Protect
		return why
	default:
		return Grounds{}
	}
	why.Unscanned = g.depth(foundIn) > scanDepth || slices.ContainsFunc(strings.Split(foundIn[len(g.Root):], "/"),
		func(name string) bool { return slices.Contains(dependencyDirs[:], name) })
	return why
}

// leadsToAsked reports whether dir was looked for only on the way to a path that the user named.
func (w Workspace) leadsToAsked(dir string) bool {
	for _, r := range slices.Concat(w.Guards.Mask, w.Guards.Protect) {
		for r = filepath.Dir(filepath.Clean(r)); r != "." && r != "/"; r = filepath.Dir(r) {
			if w.matching([]string{"./" + r}, dir) != "" {
				return true
			}
		}
	}
	return false
}
