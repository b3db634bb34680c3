package gate

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// An overlay goes on showing the directory that it was mounted over, even if the user moves that away or makes it anew, as
// `rm -rf node_modules && npm install` does. The loan is then detached: the gate covers all of the old directory, and copies
// the new one until the next start. So at its top every name must be taken, by a whiteout, a file or an opaque directory.

// holdLowers opens what the overlays are about to show.
func (g *Gate) holdLowers() {
	for _, l := range g.settings.Loans {
		if l.isMounted() {
			l.lower, _ = g.userTop.Walk(string(l.Path), false) // one that is gone cannot be mounted either
		}
	}
}

func (p *pass) detach(e *entry, d *place) error {
	upper, err := d.copy.forWriting()
	if err != nil {
		return err
	}
	old, _ := d.loan.lower.List() // one that was removed has nothing to cover
	for _, name := range old {
		err := upper.MakeWhiteout(name.Name)
		if errors.Is(err, fs.ErrExist) {
			err = makeOpaque(upper, name.Name)
		}
		if err != nil {
			return err
		}
	}
	p.updateLoan(func() { d.loan.Detached = true })
	p.forgetUnseen(e.path, e.node)
	p.loansStale.Store(true)
	e.scope |= userTree
	return nil
}

// makeOpaque does nothing for what is no directory.
func makeOpaque(parent *safefs.Dir, name string) error {
	dir, err := parent.Sub(name)
	if safefs.IsGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	defer dir.Unlock(0o200)()
	return dir.MakeOpaque()
}

// coversOldLower reports whether a place is the top of a detached loan.
func (d *place) coversOldLower() bool {
	return d.loan != nil && d.loan.Detached && !d.loan.Removed && string(d.loan.Path) == d.path
}

// makeCoveringDir puts an opaque directory in the place of a whiteout, in one step.
func (p *pass) makeCoveringDir(e *entry, parent *safefs.Dir) error {
	spare := p.spare()
	defer spare.Dir.RemoveAll(spare.Name) //nolint:errcheck // the next start clears that directory
	if err := errors.Join(spare.Dir.Mkdir(spare.Name, 0o700), makeOpaque(spare.Dir, spare.Name)); err != nil {
		return err
	}
	return parent.Swap(e.name, safefs.Expected{Info: e.copyNow}, spare)
}

// removeCoveringDir puts a whiteout in the place of a directory that has nothing else in it, in one step.
func (p *pass) removeCoveringDir(e *entry, parent *safefs.Dir) error {
	dir, err := parent.Sub(e.name)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.List()
	isKept := func(name safefs.Entry) bool {
		info, _ := dir.Stat(name.Name)
		return !info.IsWhiteout()
	}
	if err != nil || slices.ContainsFunc(names, isKept) {
		return err
	}
	return p.removeFromCopy(e, false)
}
