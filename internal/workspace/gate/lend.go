package gate

import (
	"context"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// A large directory that git ignores is lent, and not copied: the guest lays an overlay over the user's, whose upper layer
// is the copy's own directory at that path. So a pass walks a loan as it walks the rest, but must know what a name means that
// the copy lacks.

// A lowerKind says that.
type lowerKind uint8

const (
	// noLower: the name is not there, as anywhere outside a loan.
	noLower lowerKind = iota
	// lowerShown: the sandbox sees the user's version.
	lowerShown
	// lowerRemoved: the sandbox saw the user's version, and has removed a directory above it.
	lowerRemoved
	// lowerUnseen: the directory could not be lent, and the sandbox has never seen the user's version.
	lowerUnseen
)

// A loanKind says what the sandbox has of a large directory. The values are stored.
type loanKind string

const (
	// lent: it sees the user's through an overlay.
	lent loanKind = "lent"
	// private: there is no overlay, and it has dependencies or a build of its own there. Nothing is carried.
	private loanKind = "private"
	// missing: there is no overlay, and it sees none of the user's files there. Its own still land.
	missing loanKind = "missing"
)

// A loan is a directory that is too large to copy.
type loan struct {
	Path store.Path `json:"path"`
	Kind loanKind   `json:"kind"`
	// Upper and Lower identify the copy's directory and the user's.
	Upper safefs.Identity `json:"upper"`
	Lower safefs.Identity `json:"lower"`
	// Since is the time, in nanoseconds, before which every change of the user's there has been shown.
	Since int64 `json:"since"`
	// MovedTo is where the sandbox has moved it, and Removed says that it has removed it, until that has landed.
	MovedTo store.Path `json:"moved_to,omitempty"`
	Removed bool       `json:"removed,omitempty"`
	// Detached says that the user has replaced the directory under the overlay. The new one is copied until the next start.
	Detached bool `json:"detached,omitempty"`

	// lost says that the copy's directory was not where it should be.
	lost bool
	// lower is the directory that the overlay shows, while a sandbox runs.
	lower *safefs.Dir
}

func (l *loan) isMounted() bool { return l.Kind == lent && !l.Removed }

// Overlays is what the gate needs of the guest while directories are lent.
type Overlays interface {
	// Refresh has every overlay forget what it has cached.
	Refresh(ctx context.Context) error
	// CopyUp has an overlay make the upper directory for dir, a path within the loan.
	CopyUp(ctx context.Context, loan, dir string) error
}

func (g *Gate) loanAt(path string) *loan {
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	for _, l := range g.settings.Loans {
		if string(l.Path) == path {
			return l
		}
	}
	return nil
}

func (g *Gate) endLoan(path string) {
	g.settingsMu.Lock()
	defer g.settingsMu.Unlock()
	g.settings.Loans = slices.DeleteFunc(g.settings.Loans, func(l *loan) bool {
		if string(l.Path) == path {
			l.lower.Close()
		}
		return string(l.Path) == path
	})
}

// updateLoan changes a loan, which other goroutines of the pass may be reading.
func (g *Gate) updateLoan(change func()) {
	g.settingsMu.Lock()
	defer g.settingsMu.Unlock()
	change()
}

// lends reports whether the next start is likely to lend what is large.
func (g *Gate) lends() bool {
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	return g.settings.CanLend && !slices.ContainsFunc(g.settings.Loans, func(l *loan) bool { return l.Kind != lent })
}

// placeLoan tells a place what lies beneath it, and reports whether it is to be visited.
func (p *pass) placeLoan(e *entry, d *place) (visit bool, err error) {
	if p.starting {
		if err := p.planLoan(e, d); err != nil {
			return false, err
		}
	}
	l := p.loanAt(e.path)
	if l == nil {
		return true, p.placeInLoan(e, d)
	}
	d.loan = l
	switch {
	case l.Kind == private:
		return false, nil
	case l.Kind == missing:
		d.lower = lowerUnseen
	case l.Removed && l.Detached:
	case l.Removed:
		d.lower, e.scope = lowerRemoved, e.scope|copyTree
	case !hasIdentity(&d.copy, l.Upper):
		p.updateLoan(func() { l.lost = true })
		if p.list != nil {
			p.list(e)
		}
		return false, nil
	case l.Detached:
	case !hasIdentity(&d.user, l.Lower) && p.list == nil:
		return true, p.detach(e, d)
	default:
		d.lower = lowerShown
	}
	return true, nil
}

func hasIdentity(s *side, want safefs.Identity) bool {
	dir, _ := s.open()
	if dir == nil {
		return false
	}
	id, err := dir.Identity()
	return err == nil && id == want
}

// placeInLoan works out whether the user's directory still shows through the copy's.
func (p *pass) placeInLoan(e *entry, d *place) error {
	if d.lower != lowerShown && d.lower != lowerRemoved {
		return nil
	}
	if e.userNow.IsDir() && e.inode != e.userNow.Inode {
		if e.inode != 0 {
			// The user has put another directory there. Its files may be old, and yet the sandbox has never seen them.
			p.forgetUnseen(e.path, e.node)
			e.user, e.copy, e.scope = 0, 0, e.scope|bothTrees
		}
		e.inode = e.userNow.Inode
	}
	isNew := e.userNow.IsDir() && (e.user == 0 || e.has(hidden))
	switch {
	case e.copyNow.IsDir():
		dir, err := d.copy.open()
		if err != nil {
			return err
		} else if dir != nil && dir.IsOpaque() {
			d.lower = lowerRemoved
		}
	case isNew && d.lower == lowerShown && e.copyNow.IsWhiteout() && p.list == nil:
		return p.removeFromCopy(e, false)
	case e.copyNow.Exists() || e.copy != 0 || d.lower == lowerRemoved:
		d.lower = lowerRemoved
		if e.user != 0 && e.copy == 0 && !isNew {
			e.copy = unknown
		}
	}
	if isNew && d.lower == lowerRemoved {
		d.lower = noLower
	}
	return nil
}

// needsNoNode reports whether a name in the user's listing is a file that a start can leave to the overlay unseen.
func (p *pass) needsNoNode(d *place, name safefs.Entry) bool {
	return p.starting && d.lower == lowerShown && !name.IsDir && name.Name != ".git" && !p.isNotable(safefs.Join(d.path, name.Name))
}

// isNotable reports whether a file in a loan needs a node because of its name.
func (p *pass) isNotable(path string) bool {
	return p.rules.Secret(path, false) != secrets.None || p.rules.ReadOnly(path)
}

// lentFile deals with a file of a loan that the copy has nothing for. It reports whether the entry is such a one.
func (p *pass) lentFile(e *entry) (done bool, err error) {
	if e.in.lower != lowerShown || e.copyNow.Exists() || e.copy != 0 {
		return false, nil
	} else if p.list != nil {
		return true, nil
	}
	p.releaseQuarantine(e)
	p.loansStale.CompareAndSwap(false, stampOf(e.userNow) != e.user || e.scope&itself != 0)
	notable := e.userNow.IsFile() && (e.has(sniffed) || p.isNotable(e.path))
	if notable {
		v, err := p.viewOf(e)
		if err != nil && !e.has(hidden) {
			// It must not show while it cannot be judged.
			v = view{stamp: unknown, flags: hidden}
			if hideErr := p.show(e, v); hideErr != nil {
				return true, hideErr
			}
		}
		if err != nil {
			return true, err
		}
		defer v.close()
		if v.flags&(hidden|altered) != 0 {
			return true, p.show(e, v)
		}
	}
	e.state = state{}
	if notable || e.userNow.IsFile() && e.userNow.Ctime >= e.in.loan.Since {
		e.state = state{user: stampOf(e.userNow), flags: showsThrough}
	}
	return true, nil
}

// assumeSeen gives a file of a loan, which the sandbox has just changed or removed, the state that a copy of it would have had.
func (p *pass) assumeSeen(e *entry) {
	if e.in.lower != lowerShown && e.in.lower != lowerRemoved || e.in.lower == lowerShown && !e.copyNow.Exists() {
		return
	}
	switch {
	case e.has(showsThrough):
		e.state = state{user: e.user, copy: unknown}
	case e.state == state{} && e.userNow.IsFile() && p.undisturbed(e.userNow).Ctime < e.in.loan.Since && !p.isNotable(e.path):
		e.state = state{user: stampOf(e.userNow), copy: unknown}
	}
}

// copyUp has the overlay make a directory of its upper layer. One made from outside stays unseen by a process that is in it.
func (p *pass) copyUp(e *entry, parent *safefs.Dir) bool {
	if p.idle || p.overlays == nil || e.in.lower != lowerShown {
		return false
	}
	top := string(e.in.loan.Path)
	if p.overlays.CopyUp(p.ctx, top, e.path[len(top)+1:]) != nil {
		return false
	}
	made, _ := parent.Stat(e.name)
	return made.IsDir()
}
