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
func (p *pass) syncDirectory(entry *pathEntry) error {
	if !entry.has(flagDir) {
		proceed, err := p.makeWayForDirectory(entry)
		if !proceed || err != nil {
			return err
		}
	}
	if skip, err := p.hideDirectoryIfNeeded(entry); skip || err != nil {
		return err
	}
	pair := p.newDirPair(entry)
	visit, err := p.setLowerLayer(entry, pair)
	if visit && err == nil {
		err = p.descend(entry, pair)
	}
	pair.close()
	if !visit || err != nil {
		return err
	}
	if p.isListing() {
		p.listDirectory(entry)
		return nil
	}
	entry.inUserListing = entry.inUserListing || pair.user.made
	wasInUser, wasInCopy := entry.userNow.IsDir(), entry.copyNow.IsDir()
	if err := p.statBothSides(entry); err != nil {
		return err
	}
	// If one side lost the directory during the visit, the files that the other side still has would look like new work.
	if wasInUser && !entry.userNow.IsDir() || wasInCopy && !entry.copyNow.IsDir() {
		return safefs.ErrChanged
	}
	return p.finishDirectory(entry, pair)
}

// tryFastDescent is a shortcut for a start. If only the user's side of a directory is in question, and the directory
// itself is unchanged, it visits the contents without touching the copy. It reports whether it has taken the shortcut.
func (p *pass) tryFastDescent(entry *pathEntry) (done bool, err error) {
	isCopied := entry.parent.lower == noLower && entry.copyStamp != 0
	showsThrough := entry.parent.lower == lowerShown && entry.copyStamp == 0
	isVisibleDir := entry.has(flagDir) && !entry.has(flagHidden|flagRepository) && (isCopied || showsThrough)
	if entry.scope != scopeUserTree || !isVisibleDir || !entry.inUserListing {
		return false, nil
	}
	entry.userNow, err = entry.parent.user.stat(entry.name)
	if err != nil || !entry.userNow.IsDir() || stampOf(entry.userNow) != entry.userStamp || !entry.hasSameListing() {
		return false, nil
	}
	if !p.starting || p.loanAt(entry.path) != nil || p.mayHaveGrown(entry) {
		return false, nil
	}
	entry.copyNow = safefs.Info{}
	pair := p.newDirPair(entry)
	defer pair.close()
	return true, p.visit(pair, entry)
}

// newDirPair returns both sides of the directory at entry, not yet opened. The caller must close the pair.
func (p *pass) newDirPair(entry *pathEntry) *dirPair {
	return &dirPair{
		parent:        entry.parent,
		path:          entry.path,
		depth:         entry.parent.depth + 1,
		lower:         entry.parent.lower,
		loan:          entry.parent.loan,
		underGitAlias: entry.parent.underGitAlias || rules.IsGitName(entry.name),
		user: lazyDir{
			parent: &entry.parent.user, name: entry.name,
			mkdir: func(parent *safefs.Dir) error { return p.landDir(entry, parent) },
		},
		copy: lazyDir{
			parent: &entry.parent.copy, name: entry.name, mayChmod: true,
			mkdir: func(parent *safefs.Dir) error { return p.makeCopyDir(entry, parent) },
		},
	}
}

func (d *dirPair) close() {
	d.user.close()
	d.copy.close()
}

// makeCopyDir creates the copy's side of a directory, with the permissions of the user's side.
func (p *pass) makeCopyDir(entry *pathEntry, parent *safefs.Dir) error {
	var err error
	switch {
	case entry.copyNow.Exists() && !entry.copyNow.IsWhiteout():
		return errBlocked
	case entry.parent.coversOldLower():
		err = p.makeCoveringDir(entry, parent)
	case entry.copyNow.IsWhiteout():
		err = errors.Join(parent.Remove(entry.name), parent.Mkdir(entry.name, entry.userNow.Perm()))
	default:
		if made := p.copyUp(entry, parent); !made {
			err = parent.Mkdir(entry.name, entry.userNow.Perm())
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return safefs.ErrChanged
	}
	if err != nil {
		return err
	}
	p.recordOnBothSides(entry)
	// The umask may have narrowed the permissions.
	if made, err := parent.Stat(entry.name); err != nil || made.Perm() == entry.userNow.Perm() {
		return err
	}
	return parent.Chmod(entry.name, entry.userNow.Perm())
}

// recordOnBothSides records that both sides have a directory, before any of its contents are carried. From then on, a
// side that lacks the directory is known to have removed it.
func (p *pass) recordOnBothSides(entry *pathEntry) {
	entry.userStamp, entry.copyStamp = cmp.Or(entry.userStamp, unknownStamp), cmp.Or(entry.copyStamp, unknownStamp)
	p.record(entry)
}

// makeWayForDirectory handles a new directory at a path where the base has a file or nothing. If the other side has a
// file there, it moves that file out of the way. It reports whether the directory can be synced now.
func (p *pass) makeWayForDirectory(entry *pathEntry) (proceed bool, err error) {
	p.assumeSeenThroughOverlay(entry)
	copyHasNonDir := entry.copyNow.Exists() && !entry.copyNow.IsDir() && !entry.copyNow.IsWhiteout()
	userHasNonDir := entry.userNow.Exists() && !entry.userNow.IsDir()
	switch {
	case p.isListing():
		if entry.copyNow.IsDir() && entry.userNow.IsFile() {
			entry.userNow = safefs.Info{}
		}
	case entry.userNow.IsDir() && copyHasNonDir:
		if err := p.moveSandboxFileAway(entry); err != nil || entry.copyNow.IsFile() {
			return false, err
		}
	case entry.copyNow.IsDir() && userHasNonDir:
		if removed, err := p.removeUsersFile(entry); !removed || err != nil {
			return false, err
		}
	case entry.copyNow.IsDir() && !entry.inUserListing && !p.isGuardedDirectory(entry):
		if taken, err := p.isTakenBySpelling(entry); taken || err != nil {
			return false, errors.Join(err, p.resolveNameConflict(entry))
		}
	}
	p.dropFromQuarantine(entry)
	entry.state = state{flags: flagDir}
	return true, nil
}

// moveSandboxFileAway moves the sandbox's file out of the way of the user's new directory. A changed file that waits
// for review stays where it is.
func (p *pass) moveSandboxFileAway(entry *pathEntry) error {
	changed := p.sandboxChanged(entry)
	switch {
	case !changed || !entry.copyNow.IsFile():
		entry.flags &^= flagQuarantined // Clearing the flag here leaves the refused version in quarantine.
		return p.removeFromCopy(entry)
	case p.discards(entry):
		return p.moveToDropped(entry)
	case p.mayLand(entry.path):
		return p.renameAside(entry)
	}
	return nil
}

// removeUsersFile lands the removal of a file that the sandbox has replaced with a directory, and reports whether the
// file is gone. If the user has changed the file, or its removal is refused, the two are treated as a conflict.
func (p *pass) removeUsersFile(entry *pathEntry) (removed bool, err error) {
	discards := p.discards(entry)
	if !discards && !p.mayLand(entry.path) {
		return false, nil
	}
	if !discards && entry.userNow.IsFile() && stampOf(entry.userNow) == entry.userStamp {
		if removed, err = p.landRemovalIfAllowed(entry); removed || err != nil {
			return removed, err
		}
	}
	return false, p.resolveNameConflict(entry)
}

// forget removes an entry and everything below it from the base, so that whatever is found there next counts as new.
func (p *pass) forget(entry *pathEntry) {
	entry.walk(entry.path, func(dir string, child *node) bool {
		p.special.update(safefs.Join(dir, child.name), state{})
		return true
	})
	entry.state, entry.children = state{}, nil
	p.record(entry)
}

// hideDirectoryIfNeeded keeps a whole directory out of the sandbox if it is a secret, or if the user cannot read it.
// It reports whether the directory's contents are to be skipped.
func (p *pass) hideDirectoryIfNeeded(entry *pathEntry) (skip bool, err error) {
	if !entry.userNow.IsDir() || p.isListing() {
		return false, nil
	}
	if entry.copyNow.IsDir() {
		if !isEnterable(entry.userNow) && p.isUnreadable(entry) {
			return true, p.syncMode(entry)
		}
		return false, nil
	}
	knownToBeVisible := entry.userStamp != 0 && !entry.has(flagHidden) && entry.scope&scopeRecheck == 0
	if knownToBeVisible || entry.copyNow.IsFile() {
		return false, nil
	}
	if p.isSecretDirectory(entry.path) || p.isUnreadable(entry) {
		return true, p.hideDirectory(entry)
	}
	if !entry.has(flagHidden) {
		return false, nil
	}
	// The directory was hidden and no longer is, so any whiteout for it goes.
	entry.state = state{flags: flagDir}
	return false, p.removeFromCopy(entry)
}

func isEnterable(dir safefs.Info) bool { return dir.Perm()&enterableMode == enterableMode }

// isUnreadable reports whether permission to enter the user's directory is denied.
func (p *pass) isUnreadable(entry *pathEntry) bool {
	parent, _ := entry.parent.user.open()
	dir, err := parent.Sub(entry.name)
	if err == nil {
		_, err = dir.Stat(".")
	}
	dir.Close()
	return errors.Is(err, fs.ErrPermission)
}

func (p *pass) hideDirectory(entry *pathEntry) error {
	if len(entry.children) > 0 {
		p.forget(entry)
	}
	entry.state = state{userStamp: stampOf(entry.userNow), flags: flagDir | flagHidden}
	return p.hideInCopy(entry)
}

// descend visits the contents of a directory, if anything in it may have changed.
func (p *pass) descend(entry *pathEntry, pair *dirPair) error {
	inUser, inCopy := entry.userNow.IsDir(), entry.copyNow.IsDir()
	// A side with no directory counts as opened already, so that open returns nil without a system call.
	pair.user.opened, pair.copy.opened = !inUser, !inCopy
	// A side on which the directory has appeared or gone must be searched in full.
	if inUser != (entry.userStamp != 0) || entry.has(flagHidden) {
		entry.scope |= scopeUserTree
	}
	if inCopy != (entry.copyStamp != 0) {
		entry.scope |= scopeCopyTree
	}
	if !inUser || pair.lower == lowerRemoved && entry.scope&scopeCopyTree != 0 {
		entry.extraStamp = 0
	}
	entry.flags &^= flagHidden
	if inUser && inCopy && !p.isListing() {
		p.recordOnBothSides(entry)
	}
	hasDirtyChild := entry.dirty != nil && len(entry.dirty.children) > 0
	if entry.scope&^scopeSelf == 0 && !hasDirtyChild {
		return nil
	}
	// A new directory of the user's is created in the copy at once, so that it appears even if it is empty.
	isUsersNewDir := inUser && !inCopy && !entry.copyNow.IsFile() && entry.copyStamp == 0
	needsCopying := pair.lower != lowerShown && pair.lower != lowerUnseen
	if isUsersNewDir && needsCopying && !p.isListing() && !p.hasSecretDirName(entry.path) {
		if _, err := pair.copy.openForWriting(); err != nil {
			return err
		}
	}
	if err := p.deferBulk(entry, pair); err != nil {
		return err
	}
	return p.visit(pair, entry)
}

// finishDirectory creates, removes or changes a directory itself, after its contents have been synced.
func (p *pass) finishDirectory(entry *pathEntry, pair *dirPair) error {
	inUser, inCopy := entry.userNow.IsDir(), entry.copyNow.IsDir()
	replacedByFile := entry.userNow.IsFile() || entry.copyNow.IsFile()
	removedByUser := !inUser && entry.userStamp != 0
	removedBySandbox := !inCopy && entry.copyStamp != 0
	if pair.unfinished.Load() && (replacedByFile || removedByUser || removedBySandbox) {
		return safefs.ErrChanged
	}
	var err error
	switch {
	case inUser && inCopy:
		return p.finishSharedDirectory(entry, pair)
	case inCopy && (removedByUser || p.discards(entry)):
		err = p.removeCopyDir(entry)
	case inCopy && !entry.userNow.Exists():
		return p.landEmptyDir(entry)
	case inUser && removedBySandbox:
		err = p.landDirRemoval(entry)
	case inUser && !entry.copyNow.IsFile():
		// The copy needs no directory here, as when the user's directory shows through an overlay.
		entry.userStamp = stampOf(entry.userNow)
		if pair.lower == lowerShown && entry.recorded.userStamp != entry.userStamp {
			p.loansStale.Store(true)
		}
		return nil
	}
	if err != nil {
		return err
	}
	return p.afterDirectoryRemoval(entry, pair)
}

// afterDirectoryRemoval handles what is left once the gate has tried to carry the removal of a directory across.
func (p *pass) afterDirectoryRemoval(entry *pathEntry, pair *dirPair) error {
	inUser, inCopy := entry.userNow.IsDir(), entry.copyNow.IsDir()
	switch {
	case !inUser && !inCopy:
		p.endLoan(entry.path)
		p.forget(entry)
		p.noteChangeIn(pair)
		return p.syncFile(entry)
	case inCopy && entry.userNow.Exists(), inUser && entry.copyNow.IsFile():
		return p.resolveNameConflict(entry)
	case inUser && (p.starting || p.discard != nil) && entry.copyStamp != 0 && !p.settings.Review:
		// Something in the user's directory kept it from being removed, so the sandbox gets the directory back.
		entry.copyStamp = 0
		p.schedule.add(entry.path, scopeSelf|scopeBothTrees)
	}
	return nil
}

// finishSharedDirectory is finishDirectory for a directory that both sides have.
func (p *pass) finishSharedDirectory(entry *pathEntry, pair *dirPair) error {
	isRemovedLoan := pair.loan != nil && pair.loan.Removed && string(pair.loan.Path) == entry.path
	if isRemovedLoan && !pair.unfinished.Load() && p.mayLand(entry.path) {
		p.endLoan(entry.path)
	}
	if p.starting && entry.scope&scopeRecheck != 0 && p.isSecretDirectory(entry.path) {
		if err := p.removeCopyDir(entry); err != nil || entry.copyNow.IsDir() {
			return err
		}
		return p.hideDirectory(entry)
	}
	return p.syncMode(entry)
}

// syncMode gives both sides of a directory the same mode. The user's mode wins unless only the sandbox has changed it.
func (p *pass) syncMode(entry *pathEntry) error {
	userMode, copyMode := stampOf(entry.userNow), stampOf(entry.copyNow)
	userChanged, copyChanged := userMode != entry.userStamp, copyMode != entry.copyStamp
	sandboxHadIt := entry.copyStamp != 0 || entry.parent.lower == lowerShown
	onlySandboxChanged := !userChanged && copyChanged && sandboxHadIt
	switch {
	case userMode == copyMode, !userChanged && !copyChanged:
		// There is nothing to carry.
	case onlySandboxChanged && isEnterable(entry.userNow) && !p.discards(entry):
		if !p.mayLand(entry.path) {
			return nil
		}
		if err := p.landMode(entry); err != nil {
			return err
		}
	default:
		parent, _ := entry.parent.copy.open()
		if err := parent.Chmod(entry.name, entry.userNow.Perm()); err != nil {
			return err
		}
		if !isEnterable(entry.copyNow) {
			// Under the old mode, the user's directory could be neither listed nor watched.
			p.schedule.add(entry.path, scopeSelf|scopeBothTrees)
		}
	}
	if err := p.statBothSides(entry); err != nil {
		return err
	}
	if entry.userNow.IsDir() && entry.copyNow.IsDir() {
		entry.userStamp, entry.copyStamp = stampOf(entry.userNow), stampOf(entry.copyNow)
	}
	return nil
}

// removeCopyDir removes the copy's directory if it holds nothing but whiteouts.
func (p *pass) removeCopyDir(entry *pathEntry) error {
	if p.loanAt(entry.path) != nil && !p.sandboxStopped {
		return nil // The directory is a mount point.
	}
	parent, err := entry.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	if entry.parent.coversOldLower() {
		return p.removeCoveringDir(entry, parent)
	}
	if entry.parent.loan != nil || p.loanAt(entry.path) != nil {
		if dir, err := parent.Sub(entry.name); err == nil {
			removeWhiteouts(dir)
			dir.Close()
		}
	}
	err = parent.RemoveDir(entry.name)
	if safefs.IsNotEmpty(err) {
		return nil
	}
	if err == nil {
		entry.copyNow = safefs.Info{}
	}
	return err
}

// listDirectory passes a directory to listChange if the sandbox has created it, removed it, replaced it with a file or
// changed its mode. A directory that overlayfs has merely copied up is no change.
func (p *pass) listDirectory(entry *pathEntry) {
	copiedUp := entry.recorded.copyStamp == 0 && stampOf(entry.copyNow) == stampOf(entry.userNow)
	if stampOf(entry.copyNow) != entry.copyStamp && !copiedUp && (entry.copyNow.Exists() || entry.userNow.IsDir()) {
		p.listChange(entry)
	}
}
