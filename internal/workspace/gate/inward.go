package gate

import (
	"strconv"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// This file writes the user's changes to the copy. view.go decides what the sandbox may see of them.

// tempAge is how long a new file beside a secret waits before it is copied in. It may be the temporary file through
// which an editor saves the secret, and such a file can have any name.
const tempAge = 60 * time.Millisecond

// copyIn gives the sandbox the user's version of a file, as far as the sandbox may see it.
func (p *pass) copyIn(e *entry) error {
	if err := p.deferPossibleTempFile(e); err != nil {
		return err
	}
	v, err := p.viewOf(e)
	if err != nil {
		return err
	}
	defer v.close()
	return p.applyView(e, v)
}

// deferPossibleTempFile returns a retryLater error for a new file that is younger than tempAge and lies beside a secret.
func (p *pass) deferPossibleTempFile(e *entry) error {
	age := e.userNow.Age()
	isNewFile := e.userStamp == 0 && e.userNow.IsRegular()
	isYoung := 0 <= age && age < tempAge
	if !p.sandboxStopped && isNewFile && isYoung && p.special.hasSecretIn(e.parent.path) {
		return retryLater{tempAge - age}
	}
	return nil
}

// applyView makes the copy match a view.
func (p *pass) applyView(e *entry, v view) error {
	if v.shown != nil {
		return p.writeToCopy(e, v)
	}
	remove := p.removeFromCopy
	if v.flags&flagHidden != 0 {
		remove = p.hideInCopy
	}
	if v.flags&flagHidden != 0 && e.copyNow.IsFile() {
		// The sandbox keeps a version that it wrote itself, unless that may contain the user's secret or is masked.
		if e.has(flagSandboxWrote|flagQuarantined) && !e.has(flagExposed) && !p.rules.Masked(e.path) {
			kept := e.flags & (flagSandboxWrote | flagQuarantined)
			e.state = state{userStamp: v.stamp, copyStamp: stampOf(e.copyNow), flags: v.flags | kept}
			return nil
		}
		// The flag is recorded first, so that after a crash the file's absence is not taken for a removal by the sandbox.
		e.flags |= flagHidden
		p.record(e)
	}
	if err := remove(e); err != nil {
		return err
	}
	e.state = state{userStamp: v.stamp, flags: v.flags}
	return nil
}

// writeToCopy puts v.shown in the copy, unless the sandbox changes the file first.
func (p *pass) writeToCopy(e *entry, v view) error {
	if p.copyHas(e, v.shown) {
		e.state = state{userStamp: v.stamp, copyStamp: stampOf(e.copyNow), flags: v.flags}
		return nil
	}
	dir, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	// The first copy is written in place, because it is made again from nothing if it is interrupted.
	inPlace := p.firstCopy && !e.copyNow.Exists()
	dest := safefs.Location{Dir: dir, Name: e.name}
	if !inPlace {
		dest = p.tempSpot()
		defer dest.Discard()
	}
	wasGrowing := v.shown.Growing
	if err := dest.Dir.Write(dest.Name, v.shown); err != nil {
		return err
	}
	written, err := dest.Dir.Stat(dest.Name)
	if err != nil {
		return err
	}
	if v.shown.Growing && !wasGrowing {
		// The user's file changed while it was being copied.
		v.stamp = unknownStamp
	}
	copyStamp := stampOf(written)
	if !inPlace {
		// The version is recorded first, so that after a crash it is not taken for a change by the sandbox.
		e.extraStamp = arrivalStamp(written)
		p.record(e)
		if err := dir.Swap(e.name, p.expected(e, e.copyNow), dest); err != nil {
			return err
		}
		copyStamp = stampAfter(dir, e.name, written)
	}
	e.state = state{userStamp: v.stamp, copyStamp: copyStamp, flags: v.flags}
	p.noteChangeIn(e.parent)
	p.copiedCount.Add(1)
	return nil
}

// copyHas reports whether the copy already has c, with the same permissions and modification time.
func (p *pass) copyHas(e *entry, c *safefs.Content) bool {
	if e.copyNow.Mode&^0o7000 != c.Mode&^0o7000 || e.copyNow.Size != c.Size || e.copyNow.Mtime != c.Mtime {
		return false
	}
	dir, _ := e.parent.copy.open()
	inside, err := dir.Read(e.name, e.copyNow)
	if err != nil {
		return false
	}
	defer inside.Close()
	return !inside.Growing && inside.Equal(c)
}

// hideInCopy is like removeFromCopy, but in a lent directory it also stops the user's version from showing through.
func (p *pass) hideInCopy(e *entry) error {
	if e.parent.lower == lowerShown {
		return p.putWhiteout(e)
	}
	return p.removeFromCopy(e)
}

// removeFromCopy removes anything but a directory from the copy, unless the sandbox changes it first.
func (p *pass) removeFromCopy(e *entry) error {
	if !e.copyNow.Exists() {
		return nil
	}
	if e.parent.coversOldLower() {
		return p.putWhiteout(e)
	}
	return p.moveOutOfCopy(e, func(dir *safefs.Dir, temp safefs.Location) error {
		return dir.MoveAside(e.name, p.expected(e, e.copyNow), temp)
	})
}

// putWhiteout replaces whatever the copy has at e with a whiteout, the device by which overlayfs marks a removed name.
func (p *pass) putWhiteout(e *entry) error {
	if e.copyNow.IsWhiteout() {
		return nil
	}
	return p.moveOutOfCopy(e, func(dir *safefs.Dir, temp safefs.Location) error {
		if err := temp.Dir.MakeWhiteout(temp.Name); err != nil {
			p.whiteoutFailed.Store(true)
			return err
		}
		return dir.Swap(e.name, p.expected(e, e.copyNow), temp)
	})
}

// moveOutOfCopy calls move, which must move the copy's version of e from dir to temp. It then deletes that version.
func (p *pass) moveOutOfCopy(e *entry, move func(dir *safefs.Dir, temp safefs.Location) error) error {
	dir, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	temp := p.tempSpot()
	defer temp.Dir.RemoveAll(temp.Name) //nolint:errcheck // the next start clears that directory
	if err := move(dir, temp); err != nil {
		return err
	}
	p.noteChangeIn(e.parent)
	p.copiedCount.Add(1)
	e.copyNow, err = dir.Stat(e.name)
	return err
}

// tempSpot returns an unused name outside the sandbox's sight, from which a file can be renamed into the copy.
func (g *Gate) tempSpot() safefs.Location {
	return safefs.Location{Dir: g.temp, Name: strconv.FormatInt(g.tempCounter.Add(1), 10)}
}
