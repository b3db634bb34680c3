package gate

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// tempAge is how long a new file beside a secret waits. An editor saves through a temporary file, whose name can be anything.
const tempAge = 60 * time.Millisecond

// A view is the user's version of a file, and what the sandbox gets of it.
type view struct {
	// real is nil if the user has no file, or cannot read it. shown is nil if the sandbox gets none.
	real, shown *safefs.Content
	stamp       stamp
	flags       flags
}

func (v view) close() { v.real.Close() }

// carryIn gives the sandbox the user's version of a file, as far as it may see it.
func (p *pass) carryIn(e *entry) error {
	if err := p.awaitEditor(e); err != nil {
		return err
	}
	v, err := p.viewOf(e)
	if err != nil {
		return err
	}
	defer v.close()
	return p.show(e, v)
}

func (p *pass) awaitEditor(e *entry) error {
	age := e.userNow.Age()
	if p.idle || e.user != 0 || !e.userNow.IsRegular() || age < 0 || age >= tempAge || !p.special.hasSecretIn(e.in.path) {
		return nil
	}
	return notYet{tempAge - age}
}

// mustShowAgain reports whether the sandbox's view of a file may be out of date, although neither side has changed it.
func (p *pass) mustShowAgain(e *entry) bool {
	switch {
	case !e.userNow.IsFile():
		return false
	case e.scope&verdicts == 0:
		return p.starting && e.has(altered) && !e.has(quarantined) && !e.copyNow.IsFile() // the sandbox has removed it
	case e.has(own | quarantined):
		return false
	}
	return e.has(hidden|altered|exposed) || e.userNow.IsLink() || p.rules.Secret(e.path, false) != secrets.None
}

// errWaitsWithSecret stops a start: to take the file out of the copy would lose the change, and to leave it would show a secret.
var errWaitsWithSecret = errors.New("a change to it waits for review, and this run is not to see it")

// mustWithdraw reports whether the copy has a file that an earlier run's flags let in, and this run's keep out.
func (p *pass) mustWithdraw(e *entry) bool {
	if e.scope&verdicts == 0 || !e.copyNow.IsFile() || !e.userNow.IsFile() {
		return false
	}
	return e.has(exposed) && !p.rules.Exposed(e.path) || !e.has(hidden|altered) && p.rules.Masked(e.path)
}

// viewOf reads the user's version, and decides what the sandbox gets of it.
func (p *pass) viewOf(e *entry) (view, error) {
	v := view{stamp: stampOf(e.userNow)}
	if !e.userNow.IsFile() {
		return v, nil
	}
	var err error
	v.real, err = p.readSource(e, &e.in.user, e.userNow)
	if errors.Is(err, fs.ErrPermission) {
		v.flags = hidden
		return v, nil
	} else if err != nil {
		return v, err
	}
	if v.real.Info != e.userNow {
		v.stamp = unknown
	}
	masked := p.rules.Masked(e.path)
	switch {
	case e.has(own) && v.stamp == e.user && !masked:
		v.shown, v.flags = v.real, own
	case v.real.IsLink() && masked:
		v.flags = hidden
	case v.real.IsLink():
		v.shown = v.real
		p.noteLink(e.path)
	case p.rules.Exposed(e.path):
		v.shown, v.flags = v.real, exposed
	default:
		v.shown, v.flags = p.withoutSecrets(e, v.real)
	}
	return v, nil
}

// withoutSecrets returns what the sandbox gets of a regular file.
func (p *pass) withoutSecrets(e *entry, real *safefs.Content) (*safefs.Content, flags) {
	kind, format := p.rules.Secret(e.path, false), e.path
	if link, ok := p.scrubAs[e.path]; ok && !p.rules.Masked(e.path) {
		kind, format = secrets.Scrubbed, link
	}
	var why flags
	if kind == secrets.None {
		if scrubbed, ok := p.scrubBareConfig(e, real); ok {
			return scrubbed, altered
		} else if !p.holdsSecret(e, real) {
			return real, 0
		}
		kind, why = secrets.Hidden, sniffed
	}
	if !real.InMemory() {
		return nil, hidden | why
	} else if why == 0 && p.isPublic(e.path, real) {
		return real, 0
	}
	if kind == secrets.Scrubbed {
		// Most settings hold no secret, and then even their uncommitted edits are shown.
		if scrubbed, ok := secrets.Scrub(format, real.Data, p.Box.StandIn); ok && bytes.Equal(scrubbed, real.Data) {
			return real, 0
		}
	}
	if p.repos != nil {
		// The sandbox can write the index, but what that names it can read anyway.
		committed, tracked := p.repos.Committed(e.path, real.Data)
		switch {
		case tracked && bytes.Equal(committed, real.Data):
			return real, 0
		case tracked && why == sniffed && !e.has(sniffed) && p.repos.UserHad(e.path, real.FileMode(), committed):
			return real, 0 // it is source code, by a commit of the user's own
		case tracked:
			return real.WithData(committed), altered | why
		}
	}
	if kind == secrets.Scrubbed {
		if scrubbed, ok := secrets.Scrub(format, real.Data, p.Box.StandIn); ok {
			return real.WithData(scrubbed), altered
		}
	}
	return nil, hidden | why
}

// isPublic reports whether a file that only its own ending hides is no more than a certificate.
func (g *Gate) isPublic(path string, c *safefs.Content) bool {
	if !secrets.IsPublic(path, c.Data) {
		return false
	}
	why := g.rules.Explain(path, false).Mask
	return why.At == path && why.Asked == "" && why.BuiltIn != ""
}

func (p *pass) holdsSecret(e *entry, c *safefs.Content) bool {
	return (e.has(sniffed) || p.bulkOf(e.in) == "") && hasSecretContent(c)
}

// scrubBareConfig takes the credentials out of the config of a bare repository, which is carried as an ordinary file.
func (p *pass) scrubBareConfig(e *entry, real *safefs.Content) (*safefs.Content, bool) {
	if e.name != "config" || !real.InMemory() || !hasHead(e.in) {
		return nil, false
	}
	data, had := git.ScrubConfig(real.Data)
	return real.WithData(data), had
}

func (p *pass) isSecretPath(dir string) bool { return p.rules.Secret(dir, true) != secrets.None }

// isSecretDirectory reports whether nothing in a directory is to be shown.
func (p *pass) isSecretDirectory(dir string) bool {
	return p.isSecretPath(dir) && (p.repos == nil || !p.repos.TracksBelow(dir)) &&
		!slices.ContainsFunc(p.settings.Guards.Expose, func(pattern string) bool { return rules.MayMatchBelow(pattern, dir) })
}

// show puts a view in the copy.
func (p *pass) show(e *entry, v view) error {
	if v.shown != nil {
		return p.writeToCopy(e, v)
	}
	keeps := v.flags&hidden != 0 && e.copyNow.IsFile() && e.has(own|quarantined) && !e.has(exposed) && !p.rules.Masked(e.path)
	if keeps {
		e.state = state{user: v.stamp, copy: stampOf(e.copyNow), flags: v.flags | e.flags&(own|quarantined)}
		return nil
	}
	if v.flags&hidden != 0 && e.copyNow.IsFile() {
		// After a kill, the file's absence must not be taken for the sandbox's doing.
		e.flags |= hidden
		p.record(e)
	}
	if err := p.removeFromCopy(e, v.flags&hidden != 0); err != nil {
		return err
	}
	e.state = state{user: v.stamp, flags: v.flags}
	return nil
}

func (p *pass) writeToCopy(e *entry, v view) error {
	if p.copyHas(e, v.shown) {
		e.state = state{user: v.stamp, copy: stampOf(e.copyNow), flags: v.flags}
		return nil
	}
	dir, err := e.in.copy.forWriting()
	if err != nil {
		return err
	}
	// The first copy is written in place: if that is cut short, it is made again from nothing.
	spare := safefs.Spot{Dir: dir, Name: e.name}
	if !p.seeding || e.copyNow.Exists() {
		spare = p.spare()
		defer spare.Discard()
	}
	wasGrowing := v.shown.Growing
	if err := spare.Dir.Write(spare.Name, v.shown); err != nil {
		return err
	}
	written, err := spare.Dir.Stat(spare.Name)
	if err != nil {
		return err
	}
	if v.shown.Growing && !wasGrowing {
		v.stamp = unknown
	}
	inside := stampOf(written)
	if spare.Dir != dir {
		// After a kill, this version must not be taken for the sandbox's.
		e.listed = arrivalStamp(written)
		p.record(e)
		if err := dir.Swap(e.name, p.expect(e, e.copyNow), spare); err != nil {
			return err
		}
		inside = stampAfter(dir, e.name, written)
	}
	e.state = state{user: v.stamp, copy: inside, flags: v.flags}
	p.loansStale.CompareAndSwap(false, e.in.loan != nil)
	p.copied.Add(1)
	return nil
}

// copyHas reports whether the copy has that very version already.
func (p *pass) copyHas(e *entry, c *safefs.Content) bool {
	if e.copyNow.Mode&^0o7000 != c.Mode&^0o7000 || e.copyNow.Size != c.Size || e.copyNow.Mtime != c.Mtime {
		return false
	}
	dir, _ := e.in.copy.open()
	inside, err := dir.Read(e.name, e.copyNow)
	if err != nil {
		return false
	}
	defer inside.Close()
	return !inside.Growing && inside.Equal(c)
}

// removeFromCopy removes anything but a directory, unless the sandbox changes it first.
// With hide, it also keeps the user's version from showing through in a lent directory.
func (p *pass) removeFromCopy(e *entry, hide bool) error {
	whiteout := hide && e.in.lower == lowerShown || e.in.coversOldLower() && e.copyNow.Exists()
	if whiteout && e.copyNow.IsWhiteout() || !whiteout && !e.copyNow.Exists() {
		return nil
	}
	dir, err := e.in.copy.forWriting()
	if err != nil {
		return err
	}
	spare := p.spare()
	defer spare.Dir.RemoveAll(spare.Name) //nolint:errcheck // the next start clears that directory
	if !whiteout {
		err = dir.Take(e.name, p.expect(e, e.copyNow), spare)
	} else if err = spare.Dir.MakeWhiteout(spare.Name); err == nil {
		err = dir.Swap(e.name, p.expect(e, e.copyNow), spare)
	} else {
		p.exposedLoan.Store(true)
	}
	if err != nil {
		return err
	}
	p.loansStale.CompareAndSwap(false, e.in.loan != nil)
	p.copied.Add(1)
	e.copyNow, err = dir.Stat(e.name)
	return err
}

// spare returns a free name out of the sandbox's sight, from where a file can be renamed into the copy.
func (g *Gate) spare() safefs.Spot {
	return safefs.Spot{Dir: g.temp, Name: strconv.FormatInt(g.spares.Add(1), 10)}
}
