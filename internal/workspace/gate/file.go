package gate

import (
	"errors"
	"io/fs"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// growthInterval is how often the gate carries a file that stays open for writing. The interval grows by a second
	// for every growthRate bytes in the file.
	growthInterval = time.Second
	growthRate     = 50 << 20
	// writerTimeout is how long the gate waits for a program to close a file that is to be replaced. A flush waits less.
	writerTimeout = time.Second
	// recentAge is the age up to which the gate checks whether a file is still being written.
	recentAge = 2 * time.Second
)

// syncFile syncs a name that is not a directory on either side. It compares both sides with the base, and picks the
// direction in which the change goes.
func (p *pass) syncFile(e *entry) error {
	if done, err := p.syncLentFile(e); done {
		return err
	}
	p.assumeSeenThroughOverlay(e)
	copyChanged := p.sandboxChanged(e)
	userChanged := stampOf(e.userNow) != e.userStamp && stampOf(p.ignoringOwnChange(e.userNow)) != e.userStamp
	checkAgain := e.has(flagQuarantined) && (userChanged || verdictMayDiffer(e))
	switch {
	case p.isListing():
		removesUsersFile := e.userNow.IsFile() && !userChanged && !e.has(flagHidden|flagAltered)
		if copyChanged && (e.copyNow.IsFile() || removesUsersFile) {
			p.listChange(e)
		}
		return nil
	case (copyChanged || e.has(flagQuarantined)) && p.discards(e):
		if err := p.moveToDropped(e); err != nil {
			return err
		}
		e.state = state{flags: e.flags & flagSecretContent}
		return p.copyIn(e)
	case copyChanged && !p.mayLand(e.path):
		if p.mustHideNow(e) {
			return errSecretUnderReview
		}
		return nil
	case !copyChanged && p.mustHideNow(e):
		return p.copyIn(e)
	case userChanged && (copyChanged || checkAgain):
		return p.resolveConflict(e, copyChanged)
	case copyChanged, checkAgain && !p.settings.Review:
		return p.land(e)
	case userChanged, p.viewMayBeStale(e):
		return p.copyIn(e)
	}
	return nil
}

// verdictMayDiffer reports whether a refused change might be allowed now, although neither side has touched the file.
func verdictMayDiffer(e *entry) bool {
	if e.scope&scopeRecheck != 0 {
		return true
	}
	// When a bare repository is removed, its objects go before its directory does, and may be refused in between.
	return isObject(e) && repositoryIsGone(e)
}

// sandboxChanged reports whether the sandbox has changed the file since it was last synced.
//
// After a crash, the copy may hold a version that the gate itself wrote but did not record. That is not the sandbox's
// change, so sandboxChanged updates e's state to have the user's version copied in again.
func (p *pass) sandboxChanged(e *entry) bool {
	if e.extraStamp == arrivalStamp(e.copyNow) || p.wasDamaged(e) {
		e.state = state{userStamp: unknownStamp, copyStamp: stampOf(e.copyNow), flags: e.flags &^ (flagSandboxWrote | flagQuarantined)}
		return false
	}
	if stampOf(e.copyNow) != e.copyStamp {
		return true
	}
	dir, _ := e.parent.copy.open()
	return e.has(flagStillOpen) && dir != nil && !dir.IsBeingWritten(e.name)
}

// wasDamaged recognises a file that the gate wrote to the copy, but whose data did not reach the disk before a power
// cut. Such a file has the modification time of the user's version, and is shorter.
func (p *pass) wasDamaged(e *entry) bool {
	if !p.rebooted || !e.copyNow.IsRegular() || !e.userNow.IsRegular() || e.has(flagHidden|flagQuarantined) {
		return false
	}
	onlyCopyChanged := stampOf(e.copyNow) != e.copyStamp && stampOf(e.userNow) == e.userStamp
	return onlyCopyChanged && e.copyNow.Mtime == e.userNow.Mtime && e.copyNow.Size < e.userNow.Size
}

// readWhenComplete reads one side's version of a file. While a program is writing the file it returns a retryLater
// error. Once the file has been postponed for long enough, it is read as it is and marked as Growing.
func (p *pass) readWhenComplete(e *entry, side *lazyDir, info safefs.Info) (*safefs.Content, error) {
	dir, _ := side.open()
	interval := growthInterval * time.Duration(1+info.Size/growthRate)
	waited := p.schedule.waited(e.path)
	overdue := waited >= interval || p.flushing && waited > 0
	mayBeOpen := info.IsRegular() && (waited > 0 || info.Age() < recentAge)
	isOpen := mayBeOpen && dir.IsBeingWritten(e.name)
	if isOpen && !overdue {
		return nil, retryLater{interval - waited}
	}
	info.AwaitSettled()
	c, err := dir.Read(e.name, info)
	if errors.Is(err, fs.ErrPermission) && side == &e.parent.copy {
		c, err = readUnreadable(dir, e.name, info)
	}
	if err != nil {
		return nil, err
	}
	if c.Growing && !overdue {
		c.Close()
		return nil, safefs.ErrChanged
	}
	c.Growing = c.Growing || isOpen
	return c, nil
}

// readUnreadable reads a file in the copy whose owner has no read permission, by granting that for a moment.
func readUnreadable(dir *safefs.Dir, name string, info safefs.Info) (*safefs.Content, error) {
	if err := dir.Chmod(name, info.Perm()|0o400); err != nil {
		return nil, err
	}
	c, readErr := dir.Read(name, info)
	restoreErr := dir.Chmod(name, info.Perm())
	if err := errors.Join(readErr, restoreErr); err != nil {
		c.Close()
		return nil, err
	}
	after, err := dir.Stat(name)
	c.Info = after
	c.Growing = !after.Unmodified(info)
	return c, err
}

// expected describes the file that a swap is to replace. A program that is writing the file gets a moment to finish,
// after which the file is replaced even though it is open.
func (p *pass) expected(e *entry, info safefs.Info) safefs.Expected {
	waited := p.schedule.waited(e.path)
	timedOut := waited >= writerTimeout || p.flushing && waited >= flushTimeout*2/3
	return safefs.Expected{Info: info, EvenIfOpen: timedOut}
}

// stampAfter returns the stamp of a file that the gate has just put in place, or unknownStamp if someone else has
// already changed the file.
func stampAfter(dir *safefs.Dir, name string, written safefs.Info) stamp {
	now, err := dir.Stat(name)
	if err != nil || !now.Unmodified(written) {
		return unknownStamp
	}
	return stampOf(now)
}
