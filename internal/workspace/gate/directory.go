package gate

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// enterable is the part of a directory's mode that lands whatever the sandbox sets. Without it, a sandbox could hide from the gate
// the user's links, ignore files and repositories.
const enterable = 0o500

// enter returns the place for a directory's entry. The caller must leave it.
func (p *pass) enter(e *entry) *place {
	d := &place{
		parent: e.in, path: e.path, depth: e.in.depth + 1, lower: e.in.lower, loan: e.in.loan,
		misspelt: e.in.misspelt || rules.IsGitName(e.name),
	}
	d.user.parent, d.user.name = &e.in.user, e.name
	d.user.mkdir = func(parent *safefs.Dir) error { return p.landDir(e, parent) }
	d.copy.parent, d.copy.name, d.copy.mayUnlock = &e.in.copy, e.name, true
	d.copy.mkdir = func(parent *safefs.Dir) error { return p.makeCopyDir(e, parent) }
	return d
}

func (d *place) leave() {
	d.user.close()
	d.copy.close()
}

func (p *pass) makeCopyDir(e *entry, parent *safefs.Dir) error {
	var err error
	switch {
	case e.copyNow.Exists() && !e.copyNow.IsWhiteout():
		return errBlocked
	case e.in.coversOldLower():
		err = p.makeCoveringDir(e, parent)
	case e.copyNow.IsWhiteout():
		err = errors.Join(parent.Remove(e.name), parent.Mkdir(e.name, e.userNow.Perm()))
	case !p.copyUp(e, parent):
		err = parent.Mkdir(e.name, e.userNow.Perm())
	}
	if errors.Is(err, fs.ErrExist) {
		return safefs.ErrChanged
	} else if err != nil {
		return err
	}
	p.noteBothSides(e)
	// The umask may have narrowed it.
	if made, err := parent.Stat(e.name); err != nil || made.Perm() == e.userNow.Perm() {
		return err
	}
	return parent.Chmod(e.name, e.userNow.Perm())
}

// noteBothSides records that both sides have a directory, before anything in it is carried. Whichever loses it from then on has removed it.
func (p *pass) noteBothSides(e *entry) {
	e.user, e.copy = cmp.Or(e.user, unknown), cmp.Or(e.copy, unknown)
	p.record(e)
}

// passThrough goes on into a directory of which only the user's side is in question, and is as it was. It leaves the copy alone.
func (p *pass) passThrough(e *entry) (done bool, err error) {
	shown := e.in.lower == noLower && e.copy != 0 || e.in.lower == lowerShown && e.copy == 0
	if e.scope != userTree || !e.has(isDir) || e.has(hidden|repository) || !shown || !e.userLists {
		return false, nil
	}
	e.userNow, err = e.in.user.stat(e.name)
	if err != nil || !e.userNow.IsDir() || stampOf(e.userNow) != e.user || listingStamp(e.userNow) != e.listed || e.listed == 0 {
		return false, nil
	}
	if !p.starting || p.loanAt(e.path) != nil || p.mayHaveGrown(e) {
		return false, nil
	}
	e.copyNow = safefs.Info{}
	d := p.enter(e)
	defer d.leave()
	return true, p.visit(d, e)
}

// directory deals with a name that is a directory on either side, or was.
func (p *pass) directory(e *entry) error {
	if !e.has(isDir) {
		goOn, err := p.clearFile(e)
		if !goOn || err != nil {
			return err
		}
	}
	if skip, err := p.guardDirectory(e); skip || err != nil {
		return err
	}
	d := p.enter(e)
	visit, err := p.placeLoan(e, d)
	if visit && err == nil {
		err = p.descend(e, d)
	}
	d.leave()
	if !visit || err != nil {
		return err
	} else if p.list != nil {
		p.listDirectory(e)
		return nil
	}
	e.userLists = e.userLists || d.user.made
	wasInUser, wasInCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	if err := p.look(e); err != nil {
		return err
	}
	// If it went during the visit, what the other side still has in it would pass for that side's work.
	if wasInUser && !e.userNow.IsDir() || wasInCopy && !e.copyNow.IsDir() {
		return safefs.ErrChanged
	}
	return p.settleDirectory(e, d)
}

// clearFile makes way for a directory where there was a file, or nothing. It reports whether the directory is to be dealt with now.
func (p *pass) clearFile(e *entry) (goOn bool, err error) {
	p.assumeSeen(e)
	switch {
	case p.list != nil && e.copyNow.IsDir() && e.userNow.IsFile():
		e.userNow = safefs.Info{}
	case p.list != nil:
	case e.userNow.IsDir() && !e.copyNow.IsDir() && (e.copyNow.IsFile() || e.copyNow.Exists() && !e.copyNow.IsWhiteout()):
		if err := p.yieldToDirectory(e); err != nil || e.copyNow.IsFile() {
			return false, err
		}
	case e.copyNow.IsDir() && !e.userNow.IsDir() && e.userNow.Exists():
		if cleared, err := p.clearUsersFile(e); !cleared || err != nil {
			return false, err
		}
	case e.copyNow.IsDir() && !e.userLists && !p.isGuardedDirectory(e):
		if taken, err := p.isTakenBySpelling(e); taken || err != nil {
			return false, errors.Join(err, p.clash(e))
		}
	}
	p.releaseQuarantine(e)
	e.state = state{flags: isDir}
	return true, nil
}

// yieldToDirectory takes the sandbox's file out of the way of the user's directory. Under review a changed one stays.
func (p *pass) yieldToDirectory(e *entry) error {
	switch {
	case !p.sandboxChanged(e) || !e.copyNow.IsFile():
		e.flags &^= quarantined // its version stays in quarantine
		return p.removeFromCopy(e, false)
	case p.discard != nil && p.discard(e):
		return p.moveToDropped(e)
	case p.lands(e.path):
		return p.setAside(e)
	}
	return nil
}

// clearUsersFile lands the removal of a file that the sandbox has replaced with a directory, if it can.
func (p *pass) clearUsersFile(e *entry) (cleared bool, err error) {
	discards := p.discard != nil && p.discard(e)
	if !discards && !p.lands(e.path) {
		return false, nil
	}
	if !discards && e.userNow.IsFile() && stampOf(e.userNow) == e.user {
		if cleared, err = p.landRemovalIfAllowed(e); cleared || err != nil {
			return cleared, err
		}
	}
	return false, p.clash(e)
}

// clash ends a dispute over what kind of thing a name is: the user's keeps the name, and the sandbox's goes beside it.
func (p *pass) clash(e *entry) (err error) {
	switch {
	case p.discard != nil && p.discard(e):
		err = p.moveToDropped(e)
	case p.lands(e.path):
		err = p.setAside(e)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	p.forget(e)
	p.schedule.now(e.path, itself|bothTrees)
	return nil
}

// forget drops what is known of an entry and of all below it, so that whatever is found there next is new.
func (p *pass) forget(e *entry) {
	e.walk(e.path, func(dir string, child *node) bool {
		p.special.update(safefs.Join(dir, child.name), state{})
		return true
	})
	e.state, e.children = state{}, nil
	p.record(e)
}

// guardDirectory keeps a directory out whole if it is a secret, or closed to the user. It reports whether it has.
func (p *pass) guardDirectory(e *entry) (skip bool, err error) {
	if !e.userNow.IsDir() || p.list != nil {
		return false, nil
	}
	if e.copyNow.IsDir() && e.userNow.Perm()&enterable != enterable && p.isClosed(e) {
		return true, p.syncMode(e)
	} else if e.copyNow.IsDir() {
		return false, nil
	}
	if e.user != 0 && !e.has(hidden) && e.scope&verdicts == 0 || e.copyNow.IsFile() {
		return false, nil
	}
	if p.isSecretDirectory(e.path) || p.isClosed(e) {
		return true, p.hideDirectory(e)
	} else if !e.has(hidden) {
		return false, nil
	}
	e.state = state{flags: isDir}
	return false, p.removeFromCopy(e, false)
}

func (p *pass) isClosed(e *entry) bool {
	parent, _ := e.in.user.open()
	dir, err := parent.Sub(e.name)
	if err == nil {
		_, err = dir.Stat(".")
	}
	dir.Close()
	return errors.Is(err, fs.ErrPermission)
}

func (p *pass) hideDirectory(e *entry) error {
	if len(e.children) > 0 {
		p.forget(e)
	}
	e.state = state{user: stampOf(e.userNow), flags: isDir | hidden}
	return p.removeFromCopy(e, true)
}

// descend visits what a directory holds, as far as it has to.
func (p *pass) descend(e *entry, d *place) error {
	inUser, inCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	through := d.lower == lowerShown && !inCopy
	d.user.tried, d.copy.tried = !inUser, !inCopy
	if inUser != (e.user != 0) || e.has(hidden) {
		e.scope |= userTree
	}
	if inCopy != (e.copy != 0) {
		e.scope |= copyTree
	}
	if d.lower == lowerRemoved && e.scope&copyTree != 0 || !inUser {
		e.listed = 0
	}
	e.flags &^= hidden
	if inUser && inCopy && p.list == nil {
		p.noteBothSides(e)
	}
	if e.scope&^itself == 0 && (e.todo == nil || len(e.todo.children) == 0) {
		return nil
	}
	if inUser && !through && !inCopy && !e.copyNow.IsFile() && e.copy == 0 && d.lower != lowerUnseen && p.list == nil && !p.isSecretPath(e.path) {
		if _, err := d.copy.forWriting(); err != nil {
			return err
		}
	}
	if err := p.deferBulk(e, d); err != nil {
		return err
	}
	return p.visit(d, e)
}

// settleDirectory makes, removes or changes a directory itself, now that what it holds has been dealt with.
func (p *pass) settleDirectory(e *entry, d *place) error {
	inUser, inCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	if d.unfinished.Load() && (e.userNow.IsFile() || e.copyNow.IsFile() || !inUser && e.user != 0 || !inCopy && e.copy != 0) {
		return safefs.ErrChanged
	}
	var err error
	switch {
	case inUser && inCopy:
		return p.settleShared(e, d)
	case inCopy && (e.user != 0 || p.discard != nil && p.discard(e)):
		err = p.removeCopyDir(e)
	case inCopy && !e.userNow.Exists():
		return p.landEmptyDir(e)
	case inUser && e.copy != 0:
		err = p.landDirRemoval(e)
	case inUser && !e.copyNow.IsFile():
		e.user = stampOf(e.userNow)
		p.loansStale.CompareAndSwap(false, d.lower == lowerShown && e.recorded.user != e.user)
		return nil
	}
	if err != nil {
		return err
	}
	inUser, inCopy = e.userNow.IsDir(), e.copyNow.IsDir()
	switch {
	case !inUser && !inCopy:
		p.endLoan(e.path)
		p.forget(e)
		p.loansStale.CompareAndSwap(false, d.loan != nil)
		return p.file(e)
	case inCopy && e.userNow.Exists() || inUser && e.copyNow.IsFile():
		return p.clash(e)
	case inUser && (p.starting || p.discard != nil) && e.copy != 0 && !p.settings.Review:
		// What kept the user's directory from going is shown again.
		e.copy = 0
		p.schedule.now(e.path, itself|bothTrees)
	}
	return nil
}

func (p *pass) settleShared(e *entry, d *place) error {
	if d.loan != nil && d.loan.Removed && string(d.loan.Path) == e.path && !d.unfinished.Load() && p.lands(e.path) {
		p.endLoan(e.path)
	}
	if p.starting && e.scope&verdicts != 0 && p.isSecretDirectory(e.path) {
		if err := p.removeCopyDir(e); err != nil || e.copyNow.IsDir() {
			return err
		}
		return p.hideDirectory(e)
	}
	return p.syncMode(e)
}

// syncMode gives both directories one mode: the sandbox's if only that has changed.
func (p *pass) syncMode(e *entry) error {
	user, inside := stampOf(e.userNow), stampOf(e.copyNow)
	sandboxChanged := user == e.user && inside != e.copy && (e.copy != 0 || e.in.lower == lowerShown)
	switch {
	case user == inside || user == e.user && inside == e.copy:
	case sandboxChanged && e.userNow.Perm()&enterable == enterable && (p.discard == nil || !p.discard(e)):
		if !p.lands(e.path) {
			return nil
		}
		if err := p.landMode(e); err != nil {
			return err
		}
	default:
		parent, _ := e.in.copy.open()
		if err := parent.Chmod(e.name, e.userNow.Perm()); err != nil {
			return err
		}
		if e.copyNow.Perm()&enterable != enterable {
			p.schedule.now(e.path, itself|bothTrees) // the user's could be neither listed nor watched
		}
	}
	if err := p.look(e); err != nil {
		return err
	}
	if e.userNow.IsDir() && e.copyNow.IsDir() {
		e.user, e.copy = stampOf(e.userNow), stampOf(e.copyNow)
	}
	return nil
}

// removeCopyDir removes the copy's directory if it is empty but for whiteouts.
func (p *pass) removeCopyDir(e *entry) error {
	if p.loanAt(e.path) != nil && !p.idle {
		return nil // it is a mount point
	}
	parent, err := e.in.copy.forWriting()
	if err != nil {
		return err
	}
	if e.in.coversOldLower() {
		return p.removeCoveringDir(e, parent)
	}
	if e.in.loan != nil || p.loanAt(e.path) != nil {
		if dir, err := parent.Sub(e.name); err == nil {
			removeWhiteouts(dir)
			dir.Close()
		}
	}
	err = parent.RemoveDir(e.name)
	if safefs.IsNotEmpty(err) {
		return nil
	} else if err == nil {
		e.copyNow = safefs.Info{}
	}
	return err
}

// listDirectory lists a directory that the sandbox has made, removed, replaced with a file or given another mode.
func (p *pass) listDirectory(e *entry) {
	copiedUp := e.recorded.copy == 0 && stampOf(e.copyNow) == stampOf(e.userNow)
	if stampOf(e.copyNow) != e.copy && !copiedUp && (e.copyNow.Exists() || e.userNow.IsDir()) {
		p.list(e)
	}
}
