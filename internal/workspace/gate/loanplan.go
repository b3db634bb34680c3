package gate

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// This file decides, at each start, which directories are lent, and prepares their upper layers.

// planLoan starts, renews or ends the loan of a directory.
func (p *pass) planLoan(e *entry, d *dirPair) error {
	l := p.loanAt(e.path)
	if l == nil {
		if !p.isTooLargeToCopy(e, d) {
			return nil
		}
		l = &loan{Path: store.Path(e.path), Kind: loanOverlay}
		if added := p.addLoan(l); !added {
			return nil
		}
	} else if l.Removed || l.MovedTo != "" || p.hasUnlanded {
		// Changes that have not landed depend on the loan staying as it is.
		return nil
	}
	upper, err := d.copy.open()
	if e.userNow.IsDir() && !e.copyNow.IsFile() {
		upper, err = d.copy.openForWriting()
	}
	if err != nil {
		return err
	}
	if err := p.renewLoan(e, d, l, upper); err != nil {
		return err
	}
	e.copyNow, err = e.statCopy()
	return err
}

// addLoan adds a loan to the settings. It reports false if there are maxLoans already.
func (p *pass) addLoan(l *loan) bool {
	p.settingsMu.Lock()
	defer p.settingsMu.Unlock()
	if len(p.settings.Loans) >= maxLoans {
		return false
	}
	p.settings.Loans = append(p.settings.Loans, l)
	return true
}

// renewLoan removes everything that has landed from a loan's upper layer. It ends the loan if the directory can no
// longer be lent.
func (p *pass) renewLoan(e *entry, d *dirPair, l *loan, upper *safefs.Dir) error {
	if l.Kind == loanPrivate {
		// The sandbox keeps what it has installed there, unless this is another wall that may have overlays.
		names, err := upper.List()
		stillNoOverlay := p.sameWall || !p.settings.CanLend
		if err != nil || len(names) > 0 && stillNoOverlay {
			return err
		}
	}
	if l.Kind != loanOverlay || l.Detached {
		p.forgetUnseen(e.path, e.node)
	}
	user, _ := d.user.open()
	if user == nil || upper == nil || e.holdsRepository() || p.isSecretPath(e.path) {
		if err := p.pruneUpper(e.path, e.node, upper); err != nil {
			return err
		}
		p.stopLending(e.path, e.node, upper)
		p.endLoan(e.path)
		return nil
	}
	renewed := loan{Path: l.Path, Kind: loanOverlay, Since: time.Now().UnixNano()}
	var err error
	if renewed.Lower, err = user.Identity(); err != nil {
		return err
	}
	if renewed.Upper, err = upper.Identity(); err != nil {
		return err
	}
	isNew := l.Upper != renewed.Upper
	p.updateLoan(func() { *l = renewed })
	if isNew {
		// The loan must be on disk before the copied files are removed. Otherwise, after a crash, it would look as if
		// the sandbox had removed them.
		if err := p.saveSettings(); err != nil {
			return err
		}
	}
	if err := p.pruneUpper(e.path, e.node, upper); err != nil {
		return err
	}
	if !p.settings.CanLend {
		kind := loanMissing
		if p.isBulk(e.parent, e.name) {
			kind = loanPrivate
		}
		p.giveUpLoan(l, e.node, upper, kind)
	}
	e.userStamp, e.copyStamp = stampOf(e.userNow), stampOf(e.userNow)
	return nil
}

// LoansFailed tells the gate which loans the guest could not mount. It must be called before any command has started.
func (g *Gate) LoansFailed(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.giveUpLoans(func(l *loan) bool { return slices.Contains(paths, l.pathInCopy()) })
	g.reportKeptOut()
	return g.saveSettings()
}

// giveUpLoans calls giveUpLoan for each mounted loan that pick selects.
func (g *Gate) giveUpLoans(pick func(*loan) bool) {
	p := g.newPass(context.Background(), passOptions{sandboxStopped: true})
	for _, l := range g.settings.Loans {
		if !l.isMounted() || !pick(l) {
			continue
		}
		upper, _ := g.copyRoot.Walk(l.pathInCopy(), false)
		_, name := safefs.Split(string(l.Path))
		// Nothing lands from a private directory, so one with changes that wait for review must not become private.
		kind := loanMissing
		if hasBulkName(name) && !g.hasUnlanded {
			kind = loanPrivate
		}
		p.giveUpLoan(l, g.base.ensure(string(l.Path)), upper, kind)
		upper.Close()
	}
}

// giveUpLoan turns a loan that no overlay can show into one of the given kind, loanPrivate or loanMissing.
func (p *pass) giveUpLoan(l *loan, n *node, upper *safefs.Dir, kind loanKind) {
	p.stopLending(string(l.Path), n, upper)
	p.updateLoan(func() { l.Kind = kind })
}

// stopLending turns an upper layer into a plain directory.
func (p *pass) stopLending(path string, n *node, upper *safefs.Dir) {
	p.forgetUnseen(path, n)
	if upper != nil {
		removeWhiteouts(upper)
	}
}

// forgetUnseen drops the nodes below n for which the copy has no file, so that the user's files there count as new.
func (p *pass) forgetUnseen(path string, n *node) {
	n.extraStamp = 0
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		e := &entry{node: child, path: safefs.Join(path, child.name), recorded: child.state}
		if child.has(flagDir) {
			p.forgetUnseen(e.path, child)
		}
		notInCopy := child.copyStamp == 0 || child.copyStamp == unknownStamp
		if len(child.children) == 0 && notInCopy && !child.has(flagSecretContent) {
			e.state = state{}
		}
		p.record(e)
		return e.state == state{}
	})
}

// pruneUpper removes from an upper directory, whose node is n, everything that the user's directory has too. Each file
// is dropped from the base before it is removed, so that a crash cannot make that look like the sandbox's doing.
func (p *pass) pruneUpper(path string, n *node, upper *safefs.Dir) error {
	var firstErr error
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		if child.has(flagDir) && child.copyStamp == 0 && len(child.children) == 0 {
			return false
		}
		e := &entry{node: child, path: safefs.Join(path, child.name), recorded: child.state}
		switch {
		case child.has(flagDir) && !child.has(flagHidden):
			firstErr = cmp.Or(firstErr, p.pruneUpperDir(e, upper))
		case !child.has(flagHidden|flagAltered|flagQuarantined|flagRepository) && !p.hasGuardedName(e.path):
			e.state = state{}
		case child.copyStamp == unknownStamp:
			child.copyStamp = 0
		}
		p.record(e)
		return e.state == state{}
	})
	if upper == nil || firstErr != nil {
		return firstErr
	}
	return clearUpper(n, upper)
}

// pruneUpperDir calls pruneUpper for a subdirectory of parent. If nothing is left in the subdirectory, it clears the
// copy's stamp, so that clearUpper removes the subdirectory too.
func (p *pass) pruneUpperDir(e *entry, parent *safefs.Dir) error {
	var dir *safefs.Dir
	if parent != nil && e.copyStamp != 0 {
		if info, _ := parent.Stat(e.name); info.IsDir() && info.Perm()&0o500 != 0o500 {
			return nil
		}
		dir, _ = parent.Sub(e.name)
		defer dir.Close()
	}
	if err := p.pruneUpper(e.path, e.node, dir); err != nil {
		return err
	}
	if names, _ := dir.List(); len(names) == 0 {
		e.copyStamp = 0
	}
	return nil
}

// clearUpper removes the names in an upper directory for which its node n records neither a version nor a hidden file.
func clearUpper(n *node, upper *safefs.Dir) error {
	defer upper.GrantOwner(0o700)()
	names, err := upper.List()
	for _, name := range names {
		child := n.child(name.Name)
		if child != nil && (child.copyStamp != 0 || child.has(flagHidden)) {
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

// removeWhiteouts removes the whiteouts below dir, at any depth. It ignores errors, because a whiteout that stays only
// keeps its directory from being removed.
func removeWhiteouts(dir *safefs.Dir) {
	_ = dir.WalkTree("", func(parent *safefs.Dir, _ string, name safefs.Entry) (bool, error) {
		if info, _ := parent.Stat(name.Name); info.IsWhiteout() {
			_ = parent.Remove(name.Name)
		}
		return name.IsDir, nil
	})
}
