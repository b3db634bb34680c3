package gate

import (
	"os"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// This file has every change that the gate makes to the user's files, but for git's own and the move of a lent directory.

// lock takes the workspace's lock until the end of the pass, so that no other gate lands anything meanwhile.
func (p *pass) lock() (err error) {
	p.shared.Lock()
	defer p.shared.Unlock()
	if p.unlock == nil {
		p.unlock, err = p.History.Lock()
	}
	return err
}

// beginLanding comes before a verdict, and end after the change. A verdict can rest on the user's links and on where there is
// a HEAD, so a change to one of those lands alone. Any others land side by side.
func (p *pass) beginLanding(e *entry) (end func()) {
	if e.copyNow.IsLink() || e.userNow.IsLink() || isHead(e.name) {
		p.landing.Lock()
		return p.landing.Unlock
	}
	p.landing.RLock()
	return p.landing.RUnlock
}

// journal returns the writer of the current checkpoint.
func (p *pass) journal() (*journal.Writer, error) {
	if err := p.lock(); err != nil {
		return nil, err
	}
	p.shared.Lock()
	defer p.shared.Unlock()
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

// change calls do with the user's side of an entry, whose directory it makes if need be. The caller holds p.landing.
func (p *pass) change(e *entry, do func(*journal.Writer, journal.Target) error) error {
	w, err := p.journal()
	if err != nil {
		return err
	}
	dir, err := e.in.user.forWriting()
	if err != nil {
		return err
	}
	p.landed.Add(1)
	if e.userNow.IsFile() && e.userNow.Links > 1 {
		p.displaced.LoadOrStore(e.userNow.Inode, e.userNow)
	}
	return do(w, p.target(e, dir))
}

// undisturbed describes a file of the user's as it was before the gate displaced another name of it, which changes its Ctime.
func (g *Gate) undisturbed(now safefs.Info) safefs.Info {
	stored, _ := g.displaced.Load(now.Inode)
	if before, ok := stored.(safefs.Info); ok && now.Untouched(before) {
		return before
	}
	return now
}

func (p *pass) target(e *entry, dir *safefs.Dir) journal.Target {
	bulk := p.bulkOf(e.in)
	if bulk == "" && (e.copyNow.IsDir() || e.userNow.IsDir()) && p.isBulk(e.in, e.name) {
		bulk = e.path
	}
	return journal.Target{Spot: safefs.Spot{Dir: dir, Name: e.name}, Path: e.path, Bulk: bulk, Present: p.expect(e, e.userNow)}
}

// land judges the sandbox's version of a file, or its removal, and lands it or puts it in quarantine.
func (p *pass) land(e *entry) error {
	var inside *safefs.Content
	switch {
	case e.copyNow.IsFile():
		var err error
		if inside, err = p.readSource(e, &e.in.copy, e.copyNow); err != nil {
			return err
		}
		defer inside.Close()
	case !e.userNow.IsFile() || e.has(hidden|altered):
		// The sandbox never had the user's version, so it cannot have meant to remove that.
		p.releaseQuarantine(e)
		e.copy, e.flags = 0, e.flags&^(own|unclosed)
		return nil
	}
	defer p.beginLanding(e)()
	if err := p.lock(); err != nil {
		return err
	}
	if verdict := p.judge(e, inside); verdict.refused() {
		return p.refuse(e, inside, verdict)
	}
	var err error
	if inside == nil {
		err = p.landRemoval(e)
	} else {
		err = p.landVersion(e, inside)
	}
	return err
}

// refuse puts a version in quarantine, unless it is just what the sandbox was given.
func (p *pass) refuse(e *entry, inside *safefs.Content, verdict verdict) error {
	if inside != nil && e.userNow.IsFile() {
		v, err := p.viewOf(e)
		if err != nil {
			return err
		}
		defer v.close()
		if v.shown != nil && v.shown.Equal(inside) && v.shown.Perm()&0o100 == inside.Perm()&0o100 {
			p.releaseQuarantine(e)
			e.state = state{user: v.stamp, copy: stampOf(inside.Info), flags: v.flags}
			return nil
		}
	}
	if e.has(quarantined) && stampOf(e.copyNow) == e.copy {
		return nil
	}
	return p.quarantine(e, inside, verdict)
}

func (p *pass) landVersion(e *entry, inside *safefs.Content) error {
	if e.userNow.Exists() && !e.userNow.IsFile() {
		return p.clash(e)
	} else if taken, err := p.isTakenBySpelling(e); err != nil {
		return err
	} else if taken {
		return p.clash(e)
	}
	// What a program of the user's goes on to write to a file that it keeps open must not go to a version that has been displaced.
	if dir, _ := e.in.user.open(); e.userNow.IsRegular() && p.expect(e, e.userNow).EvenIfOpen && dir.IsBeingWritten(e.name) {
		p.notes.add("a program of yours has %s open; to let both sides write it, use --share PATH:rw", msg.Quote(e.path))
		return p.clash(e)
	}
	if inside.Links > 1 {
		p.hardLinks.Store(true)
	}
	adopt := p.mayAdopt(e, inside)
	return p.change(e, func(w *journal.Writer, t journal.Target) (err error) {
		from, _ := e.in.copy.open()
		adopt = adopt && from.SameMount(t.Dir)
		if adopt {
			if from, err = e.in.copy.forWriting(); err == nil {
				err = w.Adopt(t, safefs.Spot{Dir: from, Name: e.name})
			}
		} else {
			err = w.Put(t, inside)
		}
		if err != nil {
			return err
		}
		p.releaseQuarantine(e)
		p.noteLanded(e)
		e.state = state{user: stampAfter(t.Dir, e.name, w.Landed(e.path)), copy: stampOf(inside.Info), flags: p.authorship(e)}
		if adopt {
			e.state = state{} // the next start finds it among the user's files
		} else if inside.Growing {
			e.flags |= unclosed
		}
		return nil
	})
}

// authorship returns the flags of a file whose content is the sandbox's.
func (p *pass) authorship(e *entry) flags {
	if e.has(exposed) || p.rules.Exposed(e.path) {
		return exposed // it may have the user's secrets in it
	}
	return own
}

// mayAdopt reports whether a file can be moved out of the copy, which is much quicker than writing it again.
// That takes a sandbox that has ended, a file with no other name, and a directory that the next start can lend.
func (p *pass) mayAdopt(e *entry, c *safefs.Content) bool {
	if !p.last || !p.idle || !p.lends() || !c.IsRegular() || c.Links != 1 || c.Mode&0o7000 != 0 || int(c.UID) != os.Geteuid() {
		return false
	}
	if p.bulkOf(e.in) == "" && e.in.lower == noLower || p.rules.Secret(e.path, false) != secrets.None {
		return false
	}
	dir, _ := e.in.copy.open()
	return !dir.HasAttributes(e.name)
}

// isTakenBySpelling reports whether the user's file system takes a name that their directory does not list for one that it does.
func (p *pass) isTakenBySpelling(e *entry) (bool, error) {
	if e.userLists {
		return false, nil
	}
	found, err := e.in.user.stat(e.name)
	if err != nil || !found.Exists() {
		return false, err
	}
	names, err := e.in.user.list()
	if _, listed := safefs.Find(names, e.name); listed {
		return false, safefs.ErrChanged // the user has made it just now
	}
	return err == nil, err
}

func (p *pass) landRemoval(e *entry) error {
	return p.change(e, func(w *journal.Writer, t journal.Target) error {
		if err := w.Remove(t); err != nil {
			return err
		}
		p.releaseQuarantine(e)
		p.noteLanded(e)
		e.userNow, e.state = safefs.Info{}, state{}
		return nil
	})
}

// landRemovalIfAllowed reports whether the user's file is gone.
func (p *pass) landRemovalIfAllowed(e *entry) (bool, error) {
	defer p.beginLanding(e)()
	if p.judge(e, nil).refused() {
		return false, nil
	}
	err := p.landRemoval(e)
	return err == nil, err
}

// landDir makes the user's side of a directory. The caller holds p.landing.
func (p *pass) landDir(e *entry, parent *safefs.Dir) error {
	if e.userNow.Exists() {
		return errBlocked
	}
	w, err := p.journal()
	if err != nil {
		return err
	}
	return p.mkdir(e, w, p.target(e, parent))
}

func (p *pass) mkdir(e *entry, w *journal.Writer, t journal.Target) error {
	like := e.copyNow
	like.Mode |= enterable
	if err := w.Mkdir(t, like); err != nil {
		return err
	}
	e.user, e.copy = stampOf(like), stampOf(e.copyNow)
	p.record(e)
	return nil
}

// landEmptyDir lands a new directory in which nothing has landed. One that holds only what was refused stays in the copy.
func (p *pass) landEmptyDir(e *entry) error {
	if e.copy != 0 || !p.lands(e.path) {
		return nil
	}
	if len(e.children) > 0 && e.child(".git") == nil || p.isGuardedDirectory(e) {
		e.copy = stampOf(e.copyNow)
		return nil
	}
	defer p.beginLanding(e)()
	err := p.change(e, func(w *journal.Writer, t journal.Target) error { return p.mkdir(e, w, t) })
	if err == nil {
		p.schedule.now(e.path, itself|userTree) // so that it is watched
	}
	return err
}

// landDirRemoval removes the user's directory if it is empty. What the sandbox could not see keeps it from being so.
func (p *pass) landDirRemoval(e *entry) error {
	if p.discard != nil && p.discard(e) {
		e.copy = 0
		p.schedule.now(e.path, itself|bothTrees)
		return nil
	} else if !p.lands(e.path) || len(e.children) > 0 {
		return nil
	}
	defer p.beginLanding(e)()
	err := p.change(e, func(w *journal.Writer, t journal.Target) error { return w.RemoveDir(t) })
	if safefs.IsNotEmpty(err) {
		return nil
	} else if err == nil {
		e.userNow = safefs.Info{}
	}
	return err
}

// landMode leaves a protected directory as it is.
func (p *pass) landMode(e *entry) error {
	if p.isGuardedDirectory(e) {
		return nil
	}
	defer p.beginLanding(e)()
	return p.change(e, func(w *journal.Writer, t journal.Target) error { return w.ChmodDir(t, e.copyNow.Perm()|enterable) })
}
