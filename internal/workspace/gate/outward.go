package gate

import (
	"os"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
)

// This file makes every change to the user's files, except those to git's own files (repos.go), the move of a lent
// directory (move.go) and a restore from quarantine (restore.go).

// land checks the sandbox's version of a file, or its removal, and either writes it to the user's files or puts it in quarantine.
func (p *pass) land(e *entry) error {
	var inside *safefs.Content
	switch {
	case e.copyNow.IsFile():
		var err error
		if inside, err = p.readWhenComplete(e, &e.parent.copy, e.copyNow); err != nil {
			return err
		}
		defer inside.Close()
	case !e.userNow.IsFile() || e.has(flagHidden|flagAltered):
		// The sandbox never had the user's version, so it cannot have meant to remove it.
		p.dropFromQuarantine(e)
		e.copyStamp = 0
		e.flags &^= flagSandboxWrote | flagStillOpen
		return nil
	}
	defer p.beginLanding(e)()
	if err := p.lockWorkspace(); err != nil {
		return err
	}
	if verdict := p.checkChange(e, inside); verdict.refused() {
		return p.refuse(e, inside, verdict)
	}
	if inside == nil {
		return p.landRemoval(e)
	}
	return p.landVersion(e, inside)
}

// lockWorkspace takes the workspace's lock until the end of the round, so that no other gate lands anything meanwhile.
func (p *pass) lockWorkspace() (err error) {
	p.sharedMu.Lock()
	defer p.sharedMu.Unlock()
	if p.unlockWorkspace == nil {
		p.unlockWorkspace, err = p.History.Lock()
	}
	return err
}

// beginLanding takes p.landingMu, and returns the function that releases it. It must be held from before a change is
// checked until the change is made. A verdict can depend on the user's links and on where there is a HEAD, so a change
// to one of those takes the lock exclusively. All other changes land concurrently.
func (p *pass) beginLanding(e *entry) (end func()) {
	if e.copyNow.IsLink() || e.userNow.IsLink() || isHead(e.name) {
		p.landingMu.Lock()
		return p.landingMu.Unlock
	}
	p.landingMu.RLock()
	return p.landingMu.RUnlock
}

// journalWriter locks the workspace, and returns the journal writer for the current checkpoint.
func (p *pass) journalWriter() (*journal.Writer, error) {
	if err := p.lockWorkspace(); err != nil {
		return nil, err
	}
	p.sharedMu.Lock()
	defer p.sharedMu.Unlock()
	if p.writerIsCurrent {
		return p.writer, nil
	}
	segment, err := p.History.Segment()
	if err != nil {
		return nil, err
	}
	if p.writer == nil || p.writer.Segment() != segment {
		p.writer.Close()
		if p.writer, err = journal.NewWriter(segment); err != nil {
			return nil, err
		}
	}
	p.writerIsCurrent = true
	return p.writer, nil
}

// changeUserFile calls do with the journal writer and the user's side of e. It creates the parent directories if they
// are missing. The caller must hold p.landingMu.
func (p *pass) changeUserFile(e *entry, do func(*journal.Writer, journal.Target) error) error {
	w, err := p.journalWriter()
	if err != nil {
		return err
	}
	dir, err := e.parent.user.openForWriting()
	if err != nil {
		return err
	}
	p.landedCount.Add(1)
	if e.userNow.IsFile() && e.userNow.Links > 1 {
		p.replacedHardLinks.LoadOrStore(e.userNow.Inode, e.userNow)
	}
	return do(w, p.journalTarget(e, dir))
}

// ignoringOwnChange returns the Info that a user's file had before the gate replaced or removed another hard link to
// it. Doing so changes the file's ctime, which must not count as a change by the user. For any other file it returns now.
func (g *Gate) ignoringOwnChange(now safefs.Info) safefs.Info {
	stored, _ := g.replacedHardLinks.Load(now.Inode)
	if before, ok := stored.(safefs.Info); ok && now.Unmodified(before) {
		return before
	}
	return now
}

// journalTarget describes the user's side of e, which lies in dir, to the journal.
func (p *pass) journalTarget(e *entry, dir *safefs.Dir) journal.Target {
	bulk := p.bulkOf(e.parent)
	isDir := e.copyNow.IsDir() || e.userNow.IsDir()
	if bulk == "" && isDir && p.isBulk(e.parent, e.name) {
		bulk = e.path
	}
	return journal.Target{Location: safefs.Location{Dir: dir, Name: e.name}, Path: e.path, Bulk: bulk, Present: p.expected(e, e.userNow)}
}

// refuse puts a refused version in quarantine, unless it is already there or equals the version that the sandbox was given.
func (p *pass) refuse(e *entry, inside *safefs.Content, verdict verdict) error {
	if inside != nil && e.userNow.IsFile() {
		v, err := p.viewOf(e)
		if err != nil {
			return err
		}
		defer v.close()
		if v.shown != nil && v.shown.Equal(inside) && v.shown.Perm()&0o100 == inside.Perm()&0o100 {
			p.dropFromQuarantine(e)
			e.state = state{userStamp: v.stamp, copyStamp: stampOf(inside.Info), flags: v.flags}
			return nil
		}
	}
	if e.has(flagQuarantined) && stampOf(e.copyNow) == e.copyStamp {
		return nil
	}
	return p.putInQuarantine(e, inside, verdict)
}

// landVersion writes a version that has passed checkChange to the user's files.
func (p *pass) landVersion(e *entry, inside *safefs.Content) error {
	if e.userNow.Exists() && !e.userNow.IsFile() {
		return p.resolveNameConflict(e)
	}
	taken, err := p.isTakenBySpelling(e)
	if err != nil {
		return err
	}
	if taken {
		return p.resolveNameConflict(e)
	}
	// If a program of the user's keeps the file open, its later writes would go to the replaced version and be lost.
	userDir, _ := e.parent.user.open()
	if e.userNow.IsRegular() && p.expected(e, e.userNow).EvenIfOpen && userDir.IsBeingWritten(e.name) {
		p.notes.add("a program of yours has %s open; to let both sides write it, use --share PATH:rw", msg.Quote(e.path))
		return p.resolveNameConflict(e)
	}
	if inside.Links > 1 {
		p.landedHardLink.Store(true)
	}
	canMove := p.canMoveOut(e, inside)
	return p.changeUserFile(e, func(w *journal.Writer, t journal.Target) error {
		if from, _ := e.parent.copy.open(); canMove && from.SameMount(t.Dir) {
			return p.landByMoving(e, w, t)
		}
		return p.landByCopying(e, inside, w, t)
	})
}

// landByCopying writes the sandbox's version to t, and leaves the copy's file where it is.
func (p *pass) landByCopying(e *entry, inside *safefs.Content, w *journal.Writer, t journal.Target) error {
	if err := w.Put(t, inside); err != nil {
		return err
	}
	p.dropFromQuarantine(e)
	p.invalidateGitDir(e)
	e.state = state{
		userStamp: stampAfter(t.Dir, e.name, w.Landed(e.path)),
		copyStamp: stampOf(inside.Info),
		flags:     p.sandboxContentFlags(e),
	}
	if inside.Growing {
		e.flags |= flagStillOpen
	}
	return nil
}

// landByMoving renames the copy's file to t. See canMoveOut.
func (p *pass) landByMoving(e *entry, w *journal.Writer, t journal.Target) error {
	from, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	if err := w.Adopt(t, safefs.Location{Dir: from, Name: e.name}); err != nil {
		return err
	}
	p.dropFromQuarantine(e)
	p.invalidateGitDir(e)
	e.state = state{} // The next start finds the file among the user's.
	return nil
}

// sandboxContentFlags returns the flags for a file whose content the sandbox has written.
func (p *pass) sandboxContentFlags(e *entry) flags {
	if e.has(flagExposed) || p.rules.Exposed(e.path) {
		return flagExposed // The file may still contain the user's secrets.
	}
	return flagSandboxWrote
}

// canMoveOut reports whether a file can land by a rename, which is much quicker than writing it again. That requires a
// sandbox that has ended, a plain file with no other name, and a directory that the next start can lend.
func (p *pass) canMoveOut(e *entry, c *safefs.Content) bool {
	if !p.final || !p.sandboxStopped || !p.willLend() {
		return false
	}
	isPlainFile := c.IsRegular() && c.Links == 1 && c.Mode&0o7000 == 0 && int(c.UID) == os.Geteuid()
	if !isPlainFile {
		return false
	}
	inLendableDir := p.bulkOf(e.parent) != "" || e.parent.lower != noLower
	if !inLendableDir || p.isSecretFile(e.path) {
		return false
	}
	dir, _ := e.parent.copy.open()
	return !dir.HasAttributes(e.name)
}

// landRemoval removes the user's file. The caller must hold p.landingMu.
func (p *pass) landRemoval(e *entry) error {
	return p.changeUserFile(e, func(w *journal.Writer, t journal.Target) error {
		if err := w.Remove(t); err != nil {
			return err
		}
		p.dropFromQuarantine(e)
		p.invalidateGitDir(e)
		e.userNow, e.state = safefs.Info{}, state{}
		return nil
	})
}

// landRemovalIfAllowed removes the user's file if checkChange allows that, and reports whether it did.
func (p *pass) landRemovalIfAllowed(e *entry) (bool, error) {
	defer p.beginLanding(e)()
	if p.checkChange(e, nil).refused() {
		return false, nil
	}
	err := p.landRemoval(e)
	return err == nil, err
}

// landDir creates the user's side of a directory in parent. The caller must hold p.landingMu.
func (p *pass) landDir(e *entry, parent *safefs.Dir) error {
	if e.userNow.Exists() {
		return errBlocked
	}
	w, err := p.journalWriter()
	if err != nil {
		return err
	}
	return p.mkdir(e, w, p.journalTarget(e, parent))
}

// mkdir creates the user's directory at t with the mode of the copy's directory, and records it in the base at once.
func (p *pass) mkdir(e *entry, w *journal.Writer, t journal.Target) error {
	like := e.copyNow
	like.Mode |= enterableMode
	if err := w.Mkdir(t, like); err != nil {
		return err
	}
	e.userStamp, e.copyStamp = stampOf(like), stampOf(e.copyNow)
	p.record(e)
	return nil
}

// landEmptyDir lands a new directory in which nothing has landed. A directory that holds only refused files stays in the copy.
func (p *pass) landEmptyDir(e *entry) error {
	if e.copyStamp != 0 || !p.mayLand(e.path) {
		return nil
	}
	holdsOnlyRefused := len(e.children) > 0 && e.child(".git") == nil
	if holdsOnlyRefused || p.isGuardedDirectory(e) {
		e.copyStamp = stampOf(e.copyNow)
		return nil
	}
	defer p.beginLanding(e)()
	err := p.changeUserFile(e, func(w *journal.Writer, t journal.Target) error { return p.mkdir(e, w, t) })
	if err == nil {
		p.schedule.add(e.path, scopeSelf|scopeUserTree) // The next pass adds a watch for the new directory.
	}
	return err
}

// landDirRemoval removes the user's directory if it is empty. A directory with files that the sandbox could not see stays.
func (p *pass) landDirRemoval(e *entry) error {
	if p.discards(e) {
		e.copyStamp = 0
		p.schedule.add(e.path, scopeSelf|scopeBothTrees)
		return nil
	}
	if !p.mayLand(e.path) || len(e.children) > 0 {
		return nil
	}
	defer p.beginLanding(e)()
	err := p.changeUserFile(e, func(w *journal.Writer, t journal.Target) error { return w.RemoveDir(t) })
	if safefs.IsNotEmpty(err) {
		return nil
	}
	if err == nil {
		e.userNow = safefs.Info{}
	}
	return err
}

// landMode gives the user's directory the mode of the copy's, unless the directory is guarded.
func (p *pass) landMode(e *entry) error {
	if p.isGuardedDirectory(e) {
		return nil
	}
	defer p.beginLanding(e)()
	return p.changeUserFile(e, func(w *journal.Writer, t journal.Target) error { return w.ChmodDir(t, e.copyNow.Perm()|enterableMode) })
}
