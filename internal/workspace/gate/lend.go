package gate

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/store"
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
	g.settings.Loans = slices.DeleteFunc(g.settings.Loans, func(l *loan) bool { return string(l.Path) == path })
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
		p.updateLoan(func() { l.Detached = true })
		p.forgetUnseen(e.path, e.node)
		e.scope |= userTree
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

// planLoan decides, at a start, whether a directory is lent from now on.
func (p *pass) planLoan(e *entry, d *place) error {
	l := p.loanAt(e.path)
	if l == nil && !p.isTooLargeToCopy(e, d) || l != nil && (l.Removed || l.MovedTo != "") {
		return nil
	}
	if l == nil {
		l = &loan{Path: store.Path(e.path), Kind: lent}
		if !p.addLoan(l) {
			return nil
		}
	} else if p.unsettled {
		// What has not landed rests on the loan as it is.
		return nil
	}
	dir, err := d.copy.open()
	if e.userNow.IsDir() && !e.copyNow.IsFile() {
		dir, err = d.copy.forWriting()
	}
	if err != nil {
		return err
	}
	if err := p.renewLoan(e, d, l, dir); err != nil {
		return err
	}
	e.copyNow, err = e.in.copy.stat(e.name)
	return err
}

func (p *pass) addLoan(l *loan) bool {
	p.settingsMu.Lock()
	defer p.settingsMu.Unlock()
	if len(p.settings.Loans) >= maxLoans {
		return false
	}
	p.settings.Loans = append(p.settings.Loans, l)
	return true
}

// renewLoan empties the upper layer of all that has landed, or ends the loan if its directory can no longer be lent.
func (p *pass) renewLoan(e *entry, d *place, l *loan, upper *safefs.Dir) error {
	if l.Kind == private {
		if names, err := upper.List(); err != nil || len(names) > 0 && (p.sameWall || !p.settings.CanLend) {
			return err
		}
	}
	if l.Kind != lent || l.Detached {
		p.forgetUnseen(e.path, e.node)
	}
	user, _ := d.user.open()
	if user == nil || upper == nil || e.holdsRepository() || p.isSecretPath(e.path) {
		if err := p.thin(e.path, e.node, upper); err != nil {
			return err
		}
		p.stopLending(e.path, e.node, upper)
		p.endLoan(e.path)
		return nil
	}
	renewed := loan{Path: l.Path, Kind: lent, Since: time.Now().UnixNano()}
	var err error
	if renewed.Lower, err = user.Identity(); err != nil {
		return err
	} else if renewed.Upper, err = upper.Identity(); err != nil {
		return err
	}
	isNew := l.Upper != renewed.Upper
	p.updateLoan(func() { *l = renewed })
	if isNew {
		// Were the files to go before the loan is on the disk, a kill would make it look as if the sandbox had removed them.
		if err := p.saveSettings(); err != nil {
			return err
		}
	}
	if err := p.thin(e.path, e.node, upper); err != nil {
		return err
	}
	if !p.settings.CanLend {
		p.giveUpLoan(l, e.node, upper, p.isBulk(e.in, e.name))
	}
	e.user, e.copy = stampOf(e.userNow), stampOf(e.userNow)
	return nil
}

// giveUpLoan is for a directory that no overlay can show.
func (p *pass) giveUpLoan(l *loan, n *node, upper *safefs.Dir, isBulk bool) {
	p.stopLending(string(l.Path), n, upper)
	p.updateLoan(func() {
		l.Kind = missing
		if isBulk {
			l.Kind = private
		}
	})
}

// stopLending makes a plain directory of an upper layer.
func (p *pass) stopLending(path string, n *node, upper *safefs.Dir) {
	p.forgetUnseen(path, n)
	if upper != nil {
		removeWhiteouts(upper)
	}
}

// forgetUnseen drops the nodes below n for which the copy has nothing, so that those files are found anew.
func (p *pass) forgetUnseen(path string, n *node) {
	n.listed = 0
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		e := &entry{node: child, path: safefs.Join(path, child.name), recorded: child.state}
		if child.has(isDir) {
			p.forgetUnseen(e.path, child)
		}
		if len(child.children) == 0 && (child.copy == 0 || child.copy == unknown) && !child.has(sniffed) {
			e.state = state{}
		}
		p.record(e)
		return e.state == state{}
	})
}

// thin removes from an upper layer all that the user's directory has too. The base forgets each file before it goes.
func (p *pass) thin(path string, n *node, upper *safefs.Dir) error {
	var err error
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		if child.has(isDir) && child.copy == 0 && len(child.children) == 0 {
			return false
		}
		e := &entry{node: child, path: safefs.Join(path, child.name), recorded: child.state}
		if child.has(isDir) && !child.has(hidden) {
			if thinErr := p.thinDirectory(e, upper); err == nil {
				err = thinErr
			}
		} else if !child.has(hidden|altered|quarantined|repository) && !p.isNotable(e.path) {
			e.state = state{}
		} else if child.copy == unknown {
			child.copy = 0
		}
		p.record(e)
		return e.state == state{}
	})
	if upper == nil || err != nil {
		return err
	}
	return clearUpper(n, upper)
}

func (p *pass) thinDirectory(e *entry, parent *safefs.Dir) error {
	var dir *safefs.Dir
	if parent != nil && e.copy != 0 {
		if info, _ := parent.Stat(e.name); info.IsDir() && info.Perm()&0o500 != 0o500 {
			return nil
		}
		dir, _ = parent.Sub(e.name)
		defer dir.Close()
	}
	if err := p.thin(e.path, e.node, dir); err != nil {
		return err
	}
	if names, _ := dir.List(); len(names) == 0 {
		e.copy = 0
	}
	return nil
}

// clearUpper removes what an upper directory has, and its node does not.
func clearUpper(n *node, upper *safefs.Dir) error {
	defer upper.Unlock(0o700)()
	names, err := upper.List()
	for _, name := range names {
		child := n.child(name.Name)
		if child != nil && (child.copy != 0 || child.has(hidden)) {
			continue
		}
		if err = upper.RemoveAll(name.Name); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	if err != nil {
		return err
	}
	return upper.ClearOpaque()
}

// removeWhiteouts removes those at any depth. One that stays only keeps its directory from being removed.
func removeWhiteouts(dir *safefs.Dir) {
	_ = dir.WalkTree("", func(parent *safefs.Dir, _ string, name safefs.Entry) (bool, error) {
		if info, _ := parent.Stat(name.Name); info.IsWhiteout() {
			_ = parent.Remove(name.Name)
		}
		return name.IsDir, nil
	})
}
