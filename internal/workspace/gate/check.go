package gate

import (
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// reasonSecret is why a change is refused to a file that the sandbox cannot see, or sees a substitute for.
// Quarantine items store the text and are recognised by it, so it must not change.
const reasonSecret = "your version has secrets that the sandbox does not see"

// A verdict says why a change may not land. A verdict with no reason allows the change.
type verdict struct {
	// path is the protected path. The change is at or below it.
	path   string
	reason string
}

func (v verdict) refused() bool { return v.reason != "" }

// checkChange decides whether the sandbox's version c of a file may land. A nil c stands for the file's removal.
// The caller must hold p.landingMu.
//
// A protected path may still change if --expose names it, or if the user's own history has that very version, as when
// the sandbox checks out one of the user's branches.
func (p *pass) checkChange(e *entry, c *safefs.Content) verdict {
	if v := p.checkHardRules(e, c); v.refused() || p.rules.Exposed(e.path) {
		return v
	}
	v := p.checkProtected(e, c)
	if v.refused() && p.userHadVersion(e.path, c) {
		return verdict{}
	}
	return v
}

// checkHardRules applies the rules that hold even for a version from the user's own history.
func (p *pass) checkHardRules(e *entry, c *safefs.Content) verdict {
	var reason string
	switch {
	case e.parent.underGitAlias || rules.IsGitName(e.name):
		reason = "some file systems take that name for .git"
	case e.has(flagHidden | flagAltered):
		reason = reasonSecret
	case p.rules.ReadOnly(e.path):
		reason = "you protected it"
	case p.rules.Masked(e.path) && !e.userNow.Exists():
		reason = "you masked it"
	case c != nil:
		reason = p.checkBareRepository(e, c)
	case isObject(e) && !repositoryIsGone(e):
		reason = "it would remove an object of a bare repository"
	}
	return verdict{e.path, reason}
}

// checkProtected refuses a change to a protected path, and a link that is unsafe.
func (p *pass) checkProtected(e *entry, c *safefs.Content) verdict {
	if top, reason := p.rules.Protected(e.path); top != "" {
		return verdict{top, reason}
	}
	isLink := c != nil && c.IsLink()
	if (isLink || e.userNow.IsLink()) && p.rules.LeadsToProtected(e.path) {
		return verdict{e.path, "a link in the place of a directory that holds settings"}
	}
	if isLink {
		return verdict{e.path, p.checkLink(e.path, string(c.Data))}
	}
	return verdict{}
}

// userHadVersion reports whether one of the user's own commits has c at path. A nil c asks about the file's removal.
func (p *pass) userHadVersion(path string, c *safefs.Content) bool {
	switch {
	case p.repos == nil:
		return false
	case c == nil:
		return p.repos.IsOnUserBranch(path, 0, nil)
	}
	return c.InMemory() && p.repos.IsOnUserBranch(path, c.FileMode(), c.Data)
}

// isGuardedDirectory reports whether a directory is protected, is masked, or could be taken for part of .git.
func (p *pass) isGuardedDirectory(e *entry) bool {
	top, _ := p.rules.Protected(e.path + "/")
	return top != "" || e.parent.underGitAlias || rules.IsGitName(e.name) || p.rules.Masked(e.path)
}
