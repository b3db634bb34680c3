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
func (p *pass) copyIn(entry *pathEntry) error {
	if err := p.deferPossibleTempFile(entry); err != nil {
		return err
	}
	fileView, err := p.viewOf(entry)
	if err != nil {
		return err
	}
	defer fileView.close()
	return p.applyView(entry, fileView)
}

// deferPossibleTempFile returns a retryLater error for a new file that is younger than tempAge and lies beside a secret.
func (p *pass) deferPossibleTempFile(entry *pathEntry) error {
	age := entry.userNow.Age()
	isNewFile := entry.userStamp == 0 && entry.userNow.IsRegular()
	isYoung := 0 <= age && age < tempAge
	if !p.sandboxStopped && isNewFile && isYoung && p.special.hasSecretIn(entry.parent.path) {
		return retryLater{tempAge - age}
	}
	return nil
}

// applyView makes the copy match a view.
func (p *pass) applyView(entry *pathEntry, fileView view) error {
	if fileView.shown != nil {
		return p.writeToCopy(entry, fileView)
	}
	remove := p.removeFromCopy
	if fileView.flags&flagHidden != 0 {
		remove = p.hideInCopy
	}
	if fileView.flags&flagHidden != 0 && entry.copyNow.IsFile() {
		// The sandbox keeps a version that it wrote itself, unless that may contain the user's secret or is masked.
		if entry.has(flagSandboxWrote|flagQuarantined) && !entry.has(flagExposed) && !p.rules.Masked(entry.path) {
			kept := entry.flags & (flagSandboxWrote | flagQuarantined)
			entry.state = state{userStamp: fileView.stamp, copyStamp: stampOf(entry.copyNow), flags: fileView.flags | kept}
			return nil
		}
		// The flag is recorded first, so that after a crash the file's absence is not taken for a removal by the sandbox.
		entry.flags |= flagHidden
		p.record(entry)
	}
	if err := remove(entry); err != nil {
		return err
	}
	entry.state = state{userStamp: fileView.stamp, flags: fileView.flags}
	return nil
}

// writeToCopy puts fileView.shown in the copy, unless the sandbox changes the file first.
func (p *pass) writeToCopy(entry *pathEntry, fileView view) error {
	if p.copyHas(entry, fileView.shown) {
		entry.state = state{userStamp: fileView.stamp, copyStamp: stampOf(entry.copyNow), flags: fileView.flags}
		return nil
	}
	dir, err := entry.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	// The first copy is written in place, because it is made again from nothing if it is interrupted.
	inPlace := p.firstCopy && !entry.copyNow.Exists()
	dest := safefs.Location{Dir: dir, Name: entry.name}
	if !inPlace {
		dest = p.tempSpot()
		defer dest.Discard()
	}
	wasGrowing := fileView.shown.Growing
	if err := dest.Dir.Write(dest.Name, fileView.shown); err != nil {
		return err
	}
	written, err := dest.Dir.Stat(dest.Name)
	if err != nil {
		return err
	}
	if fileView.shown.Growing && !wasGrowing {
		// The user's file changed while it was being copied.
		fileView.stamp = unknownStamp
	}
	copyStamp := stampOf(written)
	if !inPlace {
		// The version is recorded first, so that after a crash it is not taken for a change by the sandbox.
		entry.extraStamp = arrivalStamp(written)
		p.record(entry)
		if err := dir.Swap(entry.name, p.expected(entry, entry.copyNow), dest); err != nil {
			return err
		}
		copyStamp = stampAfter(dir, entry.name, written)
	}
	entry.state = state{userStamp: fileView.stamp, copyStamp: copyStamp, flags: fileView.flags}
	p.noteChangeIn(entry.parent)
	p.copiedCount.Add(1)
	return nil
}

// copyHas reports whether the copy already has content, with the same permissions and modification time.
func (p *pass) copyHas(entry *pathEntry, content *safefs.Content) bool {
	if entry.copyNow.Mode&^0o7000 != content.Mode&^0o7000 || entry.copyNow.Size != content.Size || entry.copyNow.Mtime != content.Mtime {
		return false
	}
	dir, _ := entry.parent.copy.open()
	inside, err := dir.Read(entry.name, entry.copyNow)
	if err != nil {
		return false
	}
	defer inside.Close()
	return !inside.Growing && inside.Equal(content)
}

// hideInCopy is like removeFromCopy, but in a lent directory it also stops the user's version from showing through.
func (p *pass) hideInCopy(entry *pathEntry) error {
	if entry.parent.lower == lowerShown {
		return p.putWhiteout(entry)
	}
	return p.removeFromCopy(entry)
}

// removeFromCopy removes anything but a directory from the copy, unless the sandbox changes it first.
func (p *pass) removeFromCopy(entry *pathEntry) error {
	if !entry.copyNow.Exists() {
		return nil
	}
	if entry.parent.coversOldLower() {
		return p.putWhiteout(entry)
	}
	return p.moveOutOfCopy(entry, func(dir *safefs.Dir, temp safefs.Location) error {
		return dir.MoveAside(entry.name, p.expected(entry, entry.copyNow), temp)
	})
}

// putWhiteout replaces whatever the copy has at entry with a whiteout, the device by which overlayfs marks a removed name.
func (p *pass) putWhiteout(entry *pathEntry) error {
	if entry.copyNow.IsWhiteout() {
		return nil
	}
	return p.moveOutOfCopy(entry, func(dir *safefs.Dir, temp safefs.Location) error {
		if err := temp.Dir.MakeWhiteout(temp.Name); err != nil {
			p.whiteoutFailed.Store(true)
			return err
		}
		return dir.Swap(entry.name, p.expected(entry, entry.copyNow), temp)
	})
}

// moveOutOfCopy calls move, which must move the copy's version of entry from dir to temp. It then deletes that version.
func (p *pass) moveOutOfCopy(entry *pathEntry, move func(dir *safefs.Dir, temp safefs.Location) error) error {
	dir, err := entry.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	temp := p.tempSpot()
	defer temp.Dir.RemoveAll(temp.Name) //nolint:errcheck // the next start clears that directory
	if err := move(dir, temp); err != nil {
		return err
	}
	p.noteChangeIn(entry.parent)
	p.copiedCount.Add(1)
	entry.copyNow, err = dir.Stat(entry.name)
	return err
}

// tempSpot returns an unused name outside the sandbox's sight, from which a file can be renamed into the copy.
func (g *Gate) tempSpot() safefs.Location {
	return safefs.Location{Dir: g.temp, Name: strconv.FormatInt(g.tempCounter.Add(1), 10)}
}
