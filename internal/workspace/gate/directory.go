package gate

import (
	"cmp"
	"errors"
	"io/fs"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// enterableMode holds the permission bits that a landed directory always gets, whatever the sandbox sets. Without them,
// a sandbox could hide the user's links, ignore files and repositories from the gate.
const enterableMode = 0o500

// syncDirectory syncs a name that is a directory on either side or in the base. It syncs the contents first, and then
// creates, removes or changes the directory itself.
func (p *pass) syncDirectory(e *entry) error {
	if !e.has(flagDir) {
		proceed, err := p.makeWayForDirectory(e)
		if !proceed || err != nil {
			return err
		}
	}
	if skip, err := p.hideDirectoryIfNeeded(e); skip || err != nil {
		return err
	}
	d := p.newDirPair(e)
	visit, err := p.setLowerLayer(e, d)
	if visit && err == nil {
		err = p.descend(e, d)
	}
	d.close()
	if !visit || err != nil {
		return err
	}
	if p.isListing() {
		p.listDirectory(e)
		return nil
	}
	e.inUserListing = e.inUserListing || d.user.made
	wasInUser, wasInCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	if err := p.statBothSides(e); err != nil {
		return err
	}
	// If one side lost the directory during the visit, the files that the other side still has would look like new work.
	if wasInUser && !e.userNow.IsDir() || wasInCopy && !e.copyNow.IsDir() {
		return safefs.ErrChanged
	}
	return p.finishDirectory(e, d)
}

// tryFastDescent is a shortcut for a start. If only the user's side of a directory is in question, and the directory
// itself is unchanged, it visits the contents without touching the copy. It reports whether it has taken the shortcut.
func (p *pass) tryFastDescent(e *entry) (done bool, err error) {
	isCopied := e.parent.lower == noLower && e.copyStamp != 0
	showsThrough := e.parent.lower == lowerShown && e.copyStamp == 0
	isVisibleDir := e.has(flagDir) && !e.has(flagHidden|flagRepository) && (isCopied || showsThrough)
	if e.scope != scopeUserTree || !isVisibleDir || !e.inUserListing {
		return false, nil
	}
	e.userNow, err = e.parent.user.stat(e.name)
	if err != nil || !e.userNow.IsDir() || stampOf(e.userNow) != e.userStamp || !e.hasSameListing() {
		return false, nil
	}
	if !p.starting || p.loanAt(e.path) != nil || p.mayHaveGrown(e) {
		return false, nil
	}
	e.copyNow = safefs.Info{}
	d := p.newDirPair(e)
	defer d.close()
	return true, p.visit(d, e)
}

// newDirPair returns both sides of the directory at e, not yet opened. The caller must close the pair.
func (p *pass) newDirPair(e *entry) *dirPair {
	return &dirPair{
		parent:        e.parent,
		path:          e.path,
		depth:         e.parent.depth + 1,
		lower:         e.parent.lower,
		loan:          e.parent.loan,
		underGitAlias: e.parent.underGitAlias || rules.IsGitName(e.name),
		user: lazyDir{
			parent: &e.parent.user, name: e.name,
			mkdir: func(parent *safefs.Dir) error { return p.landDir(e, parent) },
		},
		copy: lazyDir{
			parent: &e.parent.copy, name: e.name, mayChmod: true,
			mkdir: func(parent *safefs.Dir) error { return p.makeCopyDir(e, parent) },
		},
	}
}

func (d *dirPair) close() {
	d.user.close()
	d.copy.close()
}

// makeCopyDir creates the copy's side of a directory, with the permissions of the user's side.
func (p *pass) makeCopyDir(e *entry, parent *safefs.Dir) error {
	var err error
	switch {
	case e.copyNow.Exists() && !e.copyNow.IsWhiteout():
		return errBlocked
	case e.parent.coversOldLower():
		err = p.makeCoveringDir(e, parent)
	case e.copyNow.IsWhiteout():
		err = errors.Join(parent.Remove(e.name), parent.Mkdir(e.name, e.userNow.Perm()))
	default:
		if made := p.copyUp(e, parent); !made {
			err = parent.Mkdir(e.name, e.userNow.Perm())
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return safefs.ErrChanged
	}
	if err != nil {
		return err
	}
	p.recordOnBothSides(e)
	// The umask may have narrowed the permissions.
	if made, err := parent.Stat(e.name); err != nil || made.Perm() == e.userNow.Perm() {
		return err
	}
	return parent.Chmod(e.name, e.userNow.Perm())
}

// recordOnBothSides records that both sides have a directory, before any of its contents are carried. From then on, a
// side that lacks the directory is known to have removed it.
func (p *pass) recordOnBothSides(e *entry) {
	e.userStamp, e.copyStamp = cmp.Or(e.userStamp, unknownStamp), cmp.Or(e.copyStamp, unknownStamp)
	p.record(e)
}

// makeWayForDirectory handles a new directory at a path where the base has a file or nothing. If the other side has a
// file there, it moves that file out of the way. It reports whether the directory can be synced now.
func (p *pass) makeWayForDirectory(e *entry) (proceed bool, err error) {
	p.assumeSeenThroughOverlay(e)
	copyHasNonDir := e.copyNow.Exists() && !e.copyNow.IsDir() && !e.copyNow.IsWhiteout()
	userHasNonDir := e.userNow.Exists() && !e.userNow.IsDir()
	switch {
	case p.isListing():
		if e.copyNow.IsDir() && e.userNow.IsFile() {
			e.userNow = safefs.Info{}
		}
	case e.userNow.IsDir() && copyHasNonDir:
		if err := p.moveSandboxFileAway(e); err != nil || e.copyNow.IsFile() {
			return false, err
		}
	case e.copyNow.IsDir() && userHasNonDir:
		if removed, err := p.removeUsersFile(e); !removed || err != nil {
			return false, err
		}
	case e.copyNow.IsDir() && !e.inUserListing && !p.isGuardedDirectory(e):
		if taken, err := p.isTakenBySpelling(e); taken || err != nil {
			return false, errors.Join(err, p.resolveNameConflict(e))
		}
	}
	p.dropFromQuarantine(e)
	e.state = state{flags: flagDir}
	return true, nil
}

// moveSandboxFileAway moves the sandbox's file out of the way of the user's new directory. A changed file that waits
// for review stays where it is.
func (p *pass) moveSandboxFileAway(e *entry) error {
	changed := p.sandboxChanged(e)
	switch {
	case !changed || !e.copyNow.IsFile():
		e.flags &^= flagQuarantined // Clearing the flag here leaves the refused version in quarantine.
		return p.removeFromCopy(e)
	case p.discards(e):
		return p.moveToDropped(e)
	case p.mayLand(e.path):
		return p.renameAside(e)
	}
	return nil
}

// removeUsersFile lands the removal of a file that the sandbox has replaced with a directory, and reports whether the
// file is gone. If the user has changed the file, or its removal is refused, the two are treated as a conflict.
func (p *pass) removeUsersFile(e *entry) (removed bool, err error) {
	discards := p.discards(e)
	if !discards && !p.mayLand(e.path) {
		return false, nil
	}
	if !discards && e.userNow.IsFile() && stampOf(e.userNow) == e.userStamp {
		if removed, err = p.landRemovalIfAllowed(e); removed || err != nil {
			return removed, err
		}
	}
	return false, p.resolveNameConflict(e)
}

// forget removes an entry and everything below it from the base, so that whatever is found there next counts as new.
func (p *pass) forget(e *entry) {
	e.walk(e.path, func(dir string, child *node) bool {
		p.special.update(safefs.Join(dir, child.name), state{})
		return true
	})
	e.state, e.children = state{}, nil
	p.record(e)
}

// hideDirectoryIfNeeded keeps a whole directory out of the sandbox if it is a secret, or if the user cannot read it.
// It reports whether the directory's contents are to be skipped.
func (p *pass) hideDirectoryIfNeeded(e *entry) (skip bool, err error) {
	if !e.userNow.IsDir() || p.isListing() {
		return false, nil
	}
	if e.copyNow.IsDir() {
		if !isEnterable(e.userNow) && p.isUnreadable(e) {
			return true, p.syncMode(e)
		}
		return false, nil
	}
	knownToBeVisible := e.userStamp != 0 && !e.has(flagHidden) && e.scope&scopeRecheck == 0
	if knownToBeVisible || e.copyNow.IsFile() {
		return false, nil
	}
	if p.isSecretDirectory(e.path) || p.isUnreadable(e) {
		return true, p.hideDirectory(e)
	}
	if !e.has(flagHidden) {
		return false, nil
	}
	// The directory was hidden and no longer is, so any whiteout for it goes.
	e.state = state{flags: flagDir}
	return false, p.removeFromCopy(e)
}

func isEnterable(dir safefs.Info) bool { return dir.Perm()&enterableMode == enterableMode }

// isUnreadable reports whether permission to enter the user's directory is denied.
func (p *pass) isUnreadable(e *entry) bool {
	parent, _ := e.parent.user.open()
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
	e.state = state{userStamp: stampOf(e.userNow), flags: flagDir | flagHidden}
	return p.hideInCopy(e)
}

// descend visits the contents of a directory, if anything in it may have changed.
func (p *pass) descend(e *entry, d *dirPair) error {
	inUser, inCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	// A side with no directory counts as opened already, so that open returns nil without a system call.
	d.user.opened, d.copy.opened = !inUser, !inCopy
	// A side on which the directory has appeared or gone must be searched in full.
	if inUser != (e.userStamp != 0) || e.has(flagHidden) {
		e.scope |= scopeUserTree
	}
	if inCopy != (e.copyStamp != 0) {
		e.scope |= scopeCopyTree
	}
	if !inUser || d.lower == lowerRemoved && e.scope&scopeCopyTree != 0 {
		e.extraStamp = 0
	}
	e.flags &^= flagHidden
	if inUser && inCopy && !p.isListing() {
		p.recordOnBothSides(e)
	}
	hasDirtyChild := e.dirty != nil && len(e.dirty.children) > 0
	if e.scope&^scopeSelf == 0 && !hasDirtyChild {
		return nil
	}
	// A new directory of the user's is created in the copy at once, so that it appears even if it is empty.
	isUsersNewDir := inUser && !inCopy && !e.copyNow.IsFile() && e.copyStamp == 0
	needsCopying := d.lower != lowerShown && d.lower != lowerUnseen
	if isUsersNewDir && needsCopying && !p.isListing() && !p.isSecretPath(e.path) {
		if _, err := d.copy.openForWriting(); err != nil {
			return err
		}
	}
	if err := p.deferBulk(e, d); err != nil {
		return err
	}
	return p.visit(d, e)
}

// finishDirectory creates, removes or changes a directory itself, after its contents have been synced.
func (p *pass) finishDirectory(e *entry, d *dirPair) error {
	inUser, inCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	replacedByFile := e.userNow.IsFile() || e.copyNow.IsFile()
	removedByUser := !inUser && e.userStamp != 0
	removedBySandbox := !inCopy && e.copyStamp != 0
	if d.unfinished.Load() && (replacedByFile || removedByUser || removedBySandbox) {
		return safefs.ErrChanged
	}
	var err error
	switch {
	case inUser && inCopy:
		return p.finishSharedDirectory(e, d)
	case inCopy && (removedByUser || p.discards(e)):
		err = p.removeCopyDir(e)
	case inCopy && !e.userNow.Exists():
		return p.landEmptyDir(e)
	case inUser && removedBySandbox:
		err = p.landDirRemoval(e)
	case inUser && !e.copyNow.IsFile():
		// The copy needs no directory here, as when the user's directory shows through an overlay.
		e.userStamp = stampOf(e.userNow)
		if d.lower == lowerShown && e.recorded.userStamp != e.userStamp {
			p.loansStale.Store(true)
		}
		return nil
	}
	if err != nil {
		return err
	}
	return p.afterDirectoryRemoval(e, d)
}

// afterDirectoryRemoval handles what is left once the gate has tried to carry the removal of a directory across.
func (p *pass) afterDirectoryRemoval(e *entry, d *dirPair) error {
	inUser, inCopy := e.userNow.IsDir(), e.copyNow.IsDir()
	switch {
	case !inUser && !inCopy:
		p.endLoan(e.path)
		p.forget(e)
		p.noteChangeIn(d)
		return p.syncFile(e)
	case inCopy && e.userNow.Exists(), inUser && e.copyNow.IsFile():
		return p.resolveNameConflict(e)
	case inUser && (p.starting || p.discard != nil) && e.copyStamp != 0 && !p.settings.Review:
		// Something in the user's directory kept it from being removed, so the sandbox gets the directory back.
		e.copyStamp = 0
		p.schedule.add(e.path, scopeSelf|scopeBothTrees)
	}
	return nil
}

// finishSharedDirectory is finishDirectory for a directory that both sides have.
func (p *pass) finishSharedDirectory(e *entry, d *dirPair) error {
	isRemovedLoan := d.loan != nil && d.loan.Removed && string(d.loan.Path) == e.path
	if isRemovedLoan && !d.unfinished.Load() && p.mayLand(e.path) {
		p.endLoan(e.path)
	}
	if p.starting && e.scope&scopeRecheck != 0 && p.isSecretDirectory(e.path) {
		if err := p.removeCopyDir(e); err != nil || e.copyNow.IsDir() {
			return err
		}
		return p.hideDirectory(e)
	}
	return p.syncMode(e)
}

// syncMode gives both sides of a directory the same mode. The user's mode wins unless only the sandbox has changed it.
func (p *pass) syncMode(e *entry) error {
	userMode, copyMode := stampOf(e.userNow), stampOf(e.copyNow)
	userChanged, copyChanged := userMode != e.userStamp, copyMode != e.copyStamp
	sandboxHadIt := e.copyStamp != 0 || e.parent.lower == lowerShown
	onlySandboxChanged := !userChanged && copyChanged && sandboxHadIt
	switch {
	case userMode == copyMode, !userChanged && !copyChanged:
		// There is nothing to carry.
	case onlySandboxChanged && isEnterable(e.userNow) && !p.discards(e):
		if !p.mayLand(e.path) {
			return nil
		}
		if err := p.landMode(e); err != nil {
			return err
		}
	default:
		parent, _ := e.parent.copy.open()
		if err := parent.Chmod(e.name, e.userNow.Perm()); err != nil {
			return err
		}
		if !isEnterable(e.copyNow) {
			// Under the old mode, the user's directory could be neither listed nor watched.
			p.schedule.add(e.path, scopeSelf|scopeBothTrees)
		}
	}
	if err := p.statBothSides(e); err != nil {
		return err
	}
	if e.userNow.IsDir() && e.copyNow.IsDir() {
		e.userStamp, e.copyStamp = stampOf(e.userNow), stampOf(e.copyNow)
	}
	return nil
}

// removeCopyDir removes the copy's directory if it holds nothing but whiteouts.
func (p *pass) removeCopyDir(e *entry) error {
	if p.loanAt(e.path) != nil && !p.sandboxStopped {
		return nil // The directory is a mount point.
	}
	parent, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	if e.parent.coversOldLower() {
		return p.removeCoveringDir(e, parent)
	}
	if e.parent.loan != nil || p.loanAt(e.path) != nil {
		if dir, err := parent.Sub(e.name); err == nil {
			removeWhiteouts(dir)
			dir.Close()
		}
	}
	err = parent.RemoveDir(e.name)
	if safefs.IsNotEmpty(err) {
		return nil
	}
	if err == nil {
		e.copyNow = safefs.Info{}
	}
	return err
}

// listDirectory passes a directory to listChange if the sandbox has created it, removed it, replaced it with a file or
// changed its mode. A directory that overlayfs has merely copied up is no change.
func (p *pass) listDirectory(e *entry) {
	copiedUp := e.recorded.copyStamp == 0 && stampOf(e.copyNow) == stampOf(e.userNow)
	if stampOf(e.copyNow) != e.copyStamp && !copiedUp && (e.copyNow.Exists() || e.userNow.IsDir()) {
		p.listChange(e)
	}
}
