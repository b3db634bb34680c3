package gate

import (
	"cmp"
	"context"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// To "lend" a directory is to show it to the sandbox through an overlay instead of copying it. The gate lends large
// directories that git ignores. The overlay's lower layer is the user's directory, and its upper layer is the copy's
// directory at the same path. A pass therefore walks a loan like the rest of the tree, with one difference: a name that
// the copy lacks may still be visible to the sandbox.

// A lowerKind says what it means when a directory of the copy lacks a name.
type lowerKind uint8

const (
	// noLower means that the sandbox does not have the name. This is the case everywhere outside a loan.
	noLower lowerKind = iota
	// lowerShown means that the sandbox sees the user's version.
	lowerShown
	// lowerRemoved means that the sandbox saw the user's version, and has removed a directory above it.
	lowerRemoved
	// lowerUnseen means that the directory could not be lent, so the sandbox has never seen the user's version.
	lowerUnseen
)

// A loanKind says what the sandbox gets of a directory that is too large to copy. The values are stored on disk.
type loanKind string

const (
	// loanOverlay means that the sandbox sees the user's directory through an overlay.
	loanOverlay loanKind = "lent"
	// loanPrivate means that there is no overlay, and the sandbox has its own dependencies or build output there.
	// Nothing is carried in either direction.
	loanPrivate loanKind = "private"
	// loanMissing means that there is no overlay, and the sandbox sees none of the user's files there. The files that
	// it writes still land.
	loanMissing loanKind = "missing"
)

// A loan is a directory that is too large to copy.
type loan struct {
	Path store.Path `json:"path"`
	Kind loanKind   `json:"kind"`
	// Upper identifies the copy's directory, and Lower the user's.
	Upper safefs.Identity `json:"upper"`
	Lower safefs.Identity `json:"lower"`
	// Since is a time in nanoseconds. The sandbox has seen every change that the user made in the directory before it.
	Since int64 `json:"since"`
	// MovedTo is where the sandbox has moved the directory, and Removed says that it has removed the directory.
	// Both are set only until that change has landed.
	MovedTo store.Path `json:"moved_to,omitempty"`
	Removed bool       `json:"removed,omitempty"`
	// Detached says that the user has replaced the directory under the overlay. See detach.go.
	Detached bool `json:"detached,omitempty"`

	// lost says that a pass did not find the upper layer at Path. trackMovedLoans then searches for it.
	lost bool
	// lower is the directory that the overlay shows. It is open while a sandbox runs.
	lower *safefs.Dir
}

func (l *loan) isMounted() bool { return l.Kind == loanOverlay && !l.Removed }

// pathInCopy returns where the copy has the loan's upper layer, as far as the gate knows.
func (l *loan) pathInCopy() string { return string(cmp.Or(l.MovedTo, l.Path)) }

// Overlays is what the gate needs from the guest while directories are lent.
type Overlays interface {
	// Refresh makes every overlay drop what it has cached.
	Refresh(ctx context.Context) error
	// CopyUp makes the overlay at loan create its upper directory for dir, a path within the loan.
	CopyUp(ctx context.Context, loan, dir string) error
}

// loanAt returns the loan whose top is at path, or nil.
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

// endLoan forgets the loan whose top is at path, if there is one.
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

// updateLoan calls change with the settings locked, because other goroutines of the pass may be reading the loans.
func (g *Gate) updateLoan(change func()) {
	g.settingsMu.Lock()
	defer g.settingsMu.Unlock()
	change()
}

// willLend reports whether the next start is likely to be able to lend large directories.
func (g *Gate) willLend() bool {
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	return g.settings.CanLend && !slices.ContainsFunc(g.settings.Loans, func(l *loan) bool { return l.Kind != loanOverlay })
}

// noteChangeIn records that the gate has changed the copy's side of d. If d is in a loan, the overlay's cache is now stale.
func (p *pass) noteChangeIn(d *dirPair) {
	if d.loan != nil {
		p.loansStale.Store(true)
	}
}

// setLowerLayer sets d.loan and d.lower, and reports whether the directory's contents are to be visited.
func (p *pass) setLowerLayer(e *entry, d *dirPair) (visit bool, err error) {
	if p.starting {
		if err := p.planLoan(e, d); err != nil {
			return false, err
		}
	}
	l := p.loanAt(e.path)
	if l == nil {
		return true, p.inheritLowerLayer(e, d)
	}
	d.loan = l
	switch {
	case l.Kind == loanPrivate:
		return false, nil
	case l.Kind == loanMissing:
		d.lower = lowerUnseen
	case l.Removed && l.Detached:
		// The directory was being copied, so its removal is an ordinary one.
	case l.Removed:
		d.lower = lowerRemoved
		e.scope |= scopeCopyTree
	case !hasIdentity(&d.copy, l.Upper):
		// The sandbox has moved or removed the directory.
		p.updateLoan(func() { l.lost = true })
		if p.isListing() {
			p.listChange(e)
		}
		return false, nil
	case l.Detached:
		// Nothing shows through any more.
	case !hasIdentity(&d.user, l.Lower) && !p.isListing():
		return true, p.detach(e, d)
	default:
		d.lower = lowerShown
	}
	return true, nil
}

func hasIdentity(s *lazyDir, want safefs.Identity) bool {
	dir, _ := s.open()
	if dir == nil {
		return false
	}
	id, err := dir.Identity()
	return err == nil && id == want
}

// inheritLowerLayer is setLowerLayer for a directory that is not the top of a loan. d.lower starts as that of the
// parent. Inside a loan, this function works out whether the user's directory still shows through the copy's.
func (p *pass) inheritLowerLayer(e *entry, d *dirPair) error {
	if d.lower != lowerShown && d.lower != lowerRemoved {
		return nil
	}
	if e.userNow.IsDir() && e.inode != e.userNow.Inode {
		if e.inode != 0 {
			// The user has put another directory here. Its files may be old, and yet the sandbox has never seen them.
			p.forgetUnseen(e.path, e.node)
			e.userStamp, e.copyStamp = 0, 0
			e.scope |= scopeBothTrees
		}
		e.inode = e.userNow.Inode
	}
	isNew := e.userNow.IsDir() && (e.userStamp == 0 || e.has(flagHidden))
	switch {
	case e.copyNow.IsDir():
		dir, err := d.copy.open()
		if err != nil {
			return err
		}
		// overlayfs marks a directory as opaque when the sandbox removes it and creates it again.
		if dir != nil && dir.IsOpaque() {
			d.lower = lowerRemoved
		}
	case isNew && d.lower == lowerShown && e.copyNow.IsWhiteout() && !p.isListing():
		// An old whiteout must not hide the user's new directory.
		return p.removeFromCopy(e)
	case e.copyNow.Exists() || e.copyStamp != 0 || d.lower == lowerRemoved:
		d.lower = lowerRemoved
		if e.userStamp != 0 && e.copyStamp == 0 && !isNew {
			e.copyStamp = unknownStamp
		}
	}
	if isNew && d.lower == lowerRemoved {
		// The sandbox cannot have removed what it never saw.
		d.lower = noLower
	}
	return nil
}

// needsNoNode reports whether a name in the user's listing is an ordinary file in a loan. A start leaves such a file to
// the overlay without examining it.
func (p *pass) needsNoNode(d *dirPair, name safefs.Entry) bool {
	if !p.starting || d.lower != lowerShown || name.IsDir || name.Name == ".git" {
		return false
	}
	return !p.hasGuardedName(safefs.Join(d.path, name.Name))
}

// hasGuardedName reports whether a file in a loan needs a node because it is a secret or read-only by its name.
func (p *pass) hasGuardedName(path string) bool {
	return p.isSecretFile(path) || p.rules.ReadOnly(path)
}

// syncLentFile handles a file in a loan for which the upper layer has nothing. The overlay shows such a file, so the only
// work is to cover it if it is a secret. done is false if e is not such a file.
func (p *pass) syncLentFile(e *entry) (done bool, err error) {
	if e.parent.lower != lowerShown || e.copyNow.Exists() || e.copyStamp != 0 {
		return false, nil
	}
	if p.isListing() {
		return true, nil
	}
	p.dropFromQuarantine(e)
	if stampOf(e.userNow) != e.userStamp || e.scope&scopeSelf != 0 {
		p.loansStale.Store(true)
	}
	isGuarded := e.userNow.IsFile() && (e.has(flagSecretContent) || p.hasGuardedName(e.path))
	if isGuarded {
		v, err := p.viewOf(e)
		if err != nil && !e.has(flagHidden) {
			// The file must not be visible while it cannot be checked.
			if hideErr := p.applyView(e, view{stamp: unknownStamp, flags: flagHidden}); hideErr != nil {
				return true, hideErr
			}
		}
		if err != nil {
			return true, err
		}
		defer v.close()
		if v.flags&(flagHidden|flagAltered) != 0 {
			return true, p.applyView(e, v)
		}
	}
	e.state = state{}
	changedDuringLoan := e.userNow.IsFile() && e.userNow.Ctime >= e.parent.loan.Since
	if isGuarded || changedDuringLoan {
		e.state = state{userStamp: stampOf(e.userNow), flags: flagShowsThrough}
	}
	return true, nil
}

// assumeSeenThroughOverlay prepares a file in a loan that the sandbox has just changed or removed. It gives e the state
// that it would have if the file had been copied, so that the change does not look like a conflict.
func (p *pass) assumeSeenThroughOverlay(e *entry) {
	isCovered := e.parent.lower == lowerShown && e.copyNow.Exists()
	if !isCovered && e.parent.lower != lowerRemoved {
		return
	}
	if e.has(flagShowsThrough) {
		e.state = state{userStamp: e.userStamp, copyStamp: unknownStamp}
		return
	}
	if e.state != (state{}) || !e.userNow.IsFile() {
		return
	}
	predatesLoan := p.ignoringOwnChange(e.userNow).Ctime < e.parent.loan.Since
	if predatesLoan && !p.hasGuardedName(e.path) {
		e.state = state{userStamp: stampOf(e.userNow), copyStamp: unknownStamp}
	}
}

// copyUp asks a mounted overlay to create the directory at e in its upper layer, and reports whether it has. If the gate
// created the directory from outside, a process that is already in it would not see the new contents.
func (p *pass) copyUp(e *entry, parent *safefs.Dir) bool {
	if p.sandboxStopped || p.overlays == nil || e.parent.lower != lowerShown {
		return false
	}
	top := string(e.parent.loan.Path)
	if p.overlays.CopyUp(p.ctx, top, e.path[len(top)+1:]) != nil {
		return false
	}
	made, _ := parent.Stat(e.name)
	return made.IsDir()
}
