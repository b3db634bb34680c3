package gate

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// An overlay keeps showing the directory that it was mounted over, even if the user moves that directory away or
// recreates it, as `rm -rf node_modules && npm install` does. The gate then "detaches" the loan: it hides all of the old
// directory, and copies the new one until the next start. To keep the old directory hidden, each of its top-level names
// must always be covered in the upper layer, by a whiteout, a file or an opaque directory.

// openLowerDirs opens the user's directories that the overlays are about to show, so that detach can list them later.
func (g *Gate) openLowerDirs() {
	for _, lent := range g.settings.Loans {
		if lent.isMounted() {
			lent.lower, _ = g.userRoot.Walk(string(lent.Path), failIfMissing) // A directory that is gone cannot be mounted either.
		}
	}
}

// detach covers every name of the loan's old lower directory, and has this pass copy the user's new directory.
func (p *pass) detach(entry *pathEntry, pair *dirPair) error {
	upper, err := pair.copy.openForWriting()
	if err != nil {
		return err
	}
	old, _ := pair.loan.lower.List() // A directory that was removed has nothing to cover.
	for _, name := range old {
		err := upper.MakeWhiteout(name.Name)
		if errors.Is(err, fs.ErrExist) {
			err = makeOpaque(upper, name.Name)
		}
		if err != nil {
			return err
		}
	}
	p.updateLoan(func() { pair.loan.Detached = true })
	p.forgetUnseen(entry.path, entry.node)
	p.loansStale.Store(true)
	entry.scope |= scopeUserTree
	return nil
}

// makeOpaque stops the lower layer from showing through the named directory. It does nothing if the name is not a directory.
func makeOpaque(parent *safefs.Dir, name string) error {
	dir, err := parent.Sub(name)
	if safefs.IsGone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	defer dir.GrantOwner(0o200)()
	return dir.MakeOpaque()
}

// coversOldLower reports whether d is the top of a detached loan, where no name may be left uncovered.
func (d *dirPair) coversOldLower() bool {
	return d.loan != nil && d.loan.Detached && !d.loan.Removed && string(d.loan.Path) == d.path
}

// makeCoveringDir atomically replaces a whiteout with an opaque directory.
func (p *pass) makeCoveringDir(entry *pathEntry, parent *safefs.Dir) error {
	temp := p.tempSpot()
	defer temp.Dir.RemoveAll(temp.Name) //nolint:errcheck // the next start clears that directory
	if err := errors.Join(temp.Dir.Mkdir(temp.Name, 0o700), makeOpaque(temp.Dir, temp.Name)); err != nil {
		return err
	}
	return parent.Swap(entry.name, safefs.Expected{Info: entry.copyNow}, temp)
}

// removeCoveringDir atomically replaces a directory with a whiteout, if the directory holds nothing but whiteouts.
func (p *pass) removeCoveringDir(entry *pathEntry, parent *safefs.Dir) error {
	dir, err := parent.Sub(entry.name)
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
	return p.removeFromCopy(entry)
}
