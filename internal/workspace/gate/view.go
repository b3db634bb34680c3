package gate

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// A view holds the user's version of a file, and the version that the sandbox gets.
type view struct {
	// original is the user's version. It is nil if the user has no file, or cannot read it.
	original *safefs.Content
	// shown is the sandbox's version. It is nil if the sandbox gets no file.
	shown *safefs.Content
	// stamp and flags are what the base records for the user's side once the view is applied.
	stamp stamp
	flags flags
}

func (v view) close() { v.original.Close() }

// viewMayBeStale reports whether the sandbox's view of a file may be out of date, although neither side has changed the file.
func (p *pass) viewMayBeStale(e *entry) bool {
	switch {
	case !e.userNow.IsFile():
		return false
	case e.scope&scopeRecheck == 0:
		// A start puts back a substitute that the sandbox has removed.
		return p.starting && e.has(flagAltered) && !e.has(flagQuarantined) && !e.copyNow.IsFile()
	case e.has(flagSandboxWrote | flagQuarantined):
		return false
	}
	return e.has(flagHidden|flagAltered|flagExposed) || e.userNow.IsLink() || p.isSecretFile(e.path)
}

// errSecretUnderReview stops a start. Taking the file out of the copy would lose the change, and leaving it there would
// show a secret.
var errSecretUnderReview = errors.New("a change to it waits for review, and this run is not to see it")

// mustHideNow reports whether the copy has a file that an earlier run's flags let in, and that this run's flags keep out.
func (p *pass) mustHideNow(e *entry) bool {
	if e.scope&scopeRecheck == 0 || !e.copyNow.IsFile() || !e.userNow.IsFile() {
		return false
	}
	noLongerExposed := e.has(flagExposed) && !p.rules.Exposed(e.path)
	newlyMasked := !e.has(flagHidden|flagAltered) && p.rules.Masked(e.path)
	return noLongerExposed || newlyMasked
}

// viewOf reads the user's version of a file, and decides what the sandbox gets. The caller must close the view.
func (p *pass) viewOf(e *entry) (view, error) {
	v := view{stamp: stampOf(e.userNow)}
	if !e.userNow.IsFile() {
		return v, nil
	}
	var err error
	v.original, err = p.readWhenComplete(e, &e.parent.user, e.userNow)
	if errors.Is(err, fs.ErrPermission) {
		v.flags = flagHidden
		return v, nil
	}
	if err != nil {
		return v, err
	}
	if v.original.Info != e.userNow {
		v.stamp = unknownStamp
	}
	masked := p.rules.Masked(e.path)
	switch {
	case e.has(flagSandboxWrote) && v.stamp == e.userStamp && !masked:
		v.shown, v.flags = v.original, flagSandboxWrote
	case v.original.IsLink() && masked:
		v.flags = flagHidden
	case v.original.IsLink():
		v.shown = v.original
		p.noteLink(e.path)
	case p.rules.Exposed(e.path):
		v.shown, v.flags = v.original, flagExposed
	default:
		v.shown, v.flags = p.withoutSecrets(e, v.original)
	}
	return v, nil
}

// withoutSecrets returns what the sandbox gets of a regular file, or nil, and the flags that record the decision.
// For a secret it prefers the committed version, then a version with stand-ins, and otherwise hides the file.
func (p *pass) withoutSecrets(e *entry, original *safefs.Content) (*safefs.Content, flags) {
	kind := p.rules.Secret(e.path, false)
	format := e.path
	if link, ok := p.scrubAs[e.path]; ok && !p.rules.Masked(e.path) {
		kind, format = secrets.Scrubbed, link
	}
	var contentFlag flags
	if kind == secrets.None {
		if scrubbed, ok := p.scrubBareConfig(e, original); ok {
			return scrubbed, flagAltered
		}
		if !p.holdsSecret(e, original) {
			return original, 0
		}
		kind, contentFlag = secrets.Hidden, flagSecretContent
	}
	secretByName := contentFlag == 0
	if !original.InMemory() {
		return nil, flagHidden | contentFlag
	}
	if secretByName && p.isPublic(e.path, original) {
		return original, 0
	}
	var scrubbed []byte
	canScrub := false
	if kind == secrets.Scrubbed {
		scrubbed, canScrub = secrets.Scrub(format, original.Data, p.Box.StandIn)
	}
	// Most settings files hold no secret, and then even their uncommitted edits are shown.
	if canScrub && bytes.Equal(scrubbed, original.Data) {
		return original, 0
	}
	if p.repos != nil {
		// The sandbox can write the index, but it can already read any object that it could name there.
		committed, tracked := p.repos.Committed(e.path, original.Data)
		newlySecret := !secretByName && !e.has(flagSecretContent)
		switch {
		case tracked && bytes.Equal(committed, original.Data):
			return original, 0
		case tracked && newlySecret && p.repos.IsOnUserBranch(e.path, original.FileMode(), committed):
			return original, 0 // The user has committed this file, so it is source code.
		case tracked:
			return original.WithData(committed), flagAltered | contentFlag
		}
	}
	if canScrub {
		return original.WithData(scrubbed), flagAltered
	}
	return nil, flagHidden | contentFlag
}

// isPublic reports whether a file holds only certificates or public keys, and is a secret for no other reason than its
// own .pem extension.
func (g *Gate) isPublic(path string, c *safefs.Content) bool {
	if !secrets.IsPublic(path, c.Data) {
		return false
	}
	why := g.rules.Explain(path, false).Mask
	return why.At == path && why.Asked == "" && why.BuiltIn != ""
}

// holdsSecret reports whether a file is a secret by its content. In a bulk directory it checks only files that were
// secrets before.
func (p *pass) holdsSecret(e *entry, c *safefs.Content) bool {
	return (e.has(flagSecretContent) || p.bulkOf(e.parent) == "") && hasSecretContent(c)
}

// hasSecretContent reports whether c, which may be nil, is a small file that holds a private key or a token.
func hasSecretContent(c *safefs.Content) bool {
	return c != nil && c.IsRegular() && c.Size <= secrets.MaxSniff && secrets.InContent(c.Data)
}

// scrubBareConfig removes the credentials from the config of a bare repository, which is carried like an ordinary file.
// It reports false for any other file, and for a config with no credentials.
func (p *pass) scrubBareConfig(e *entry, original *safefs.Content) (*safefs.Content, bool) {
	if e.name != "config" || !original.InMemory() || !hasHead(e.parent) {
		return nil, false
	}
	data, had := git.ScrubConfig(original.Data)
	return original.WithData(data), had
}

// isSecretFile reports whether the rules make a file at path a secret.
func (g *Gate) isSecretFile(path string) bool { return g.isSecretName(path, false) }

// isSecretPath reports whether the rules make a directory at that path a secret.
func (g *Gate) isSecretPath(dir string) bool { return g.isSecretName(dir, true) }

func (g *Gate) isSecretName(path string, isDir bool) bool {
	return g.rules.Secret(path, isDir) != secrets.None
}

// isSecretDirectory reports whether a directory is hidden as a whole: it is a secret, and nothing in it is tracked or exposed.
func (p *pass) isSecretDirectory(dir string) bool {
	if !p.isSecretPath(dir) || p.tracksBelow(dir) {
		return false
	}
	return !mayMatchBelow(p.settings.Guards.Expose, dir)
}

// mayMatchBelow reports whether any of the user's patterns leads into dir.
func mayMatchBelow(patterns []string, dir string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return rules.MayMatchBelow(pattern, dir) })
}
