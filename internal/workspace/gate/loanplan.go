package gate

import (
	"os"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// This file decides at a start which directories are lent, and makes their upper layers ready.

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
	e.copyNow, err = e.statCopy()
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
