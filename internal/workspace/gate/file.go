package gate

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// growthInterval is how often a file is carried that stays open for writing. A large one takes a second more for each growthRate bytes.
	growthInterval = time.Second
	growthRate     = 50 << 20
	// writerTimeout is how long a version waits for a program to close the file that it is to replace. A flush waits less.
	writerTimeout = time.Second
	// recent is the age up to which a file may still be in the middle of being written.
	recent = 2 * time.Second

	// conflictMark goes between a name and a random word to make the name of the sandbox's side of a conflict.
	conflictMark = ".paddock-sync-"
	maxName      = 255
)

// file deals with a name that is no directory on either side.
func (p *pass) file(e *entry) error {
	if done, err := p.lentFile(e); done {
		return err
	}
	p.assumeSeen(e)
	copyChanged := p.sandboxChanged(e)
	userChanged := stampOf(e.userNow) != e.user && stampOf(p.undisturbed(e.userNow)) != e.user
	// The objects of a bare repository are removed before its directory is, so they may have been refused meanwhile.
	judgeAgain := e.has(quarantined) && (userChanged || e.scope&verdicts != 0 || isObject(e) && leftWithRepository(e))
	switch {
	case p.list != nil:
		if copyChanged && (e.copyNow.IsFile() || e.userNow.IsFile() && !userChanged && !e.has(hidden|altered)) {
			p.list(e)
		}
		return nil
	case p.discard != nil && (copyChanged || e.has(quarantined)) && p.discard(e):
		if err := p.moveToDropped(e); err != nil {
			return err
		}
		e.state = state{flags: e.flags & sniffed}
		return p.carryIn(e)
	case copyChanged && !p.lands(e.path):
		if p.mustWithdraw(e) {
			return errWaitsWithSecret
		}
		return nil
	case !copyChanged && p.mustWithdraw(e):
		return p.carryIn(e)
	case userChanged && (copyChanged || judgeAgain):
		return p.resolve(e, copyChanged)
	case copyChanged || judgeAgain && !p.settings.Review:
		return p.land(e)
	case userChanged || p.mustShowAgain(e):
		return p.carryIn(e)
	}
	return nil
}

func (p *pass) sandboxChanged(e *entry) bool {
	if e.listed == arrivalStamp(e.copyNow) || p.wasDamaged(e) {
		e.state = state{user: unknown, copy: stampOf(e.copyNow), flags: e.flags &^ (own | quarantined)}
		return false
	}
	if stampOf(e.copyNow) != e.copy {
		return true
	}
	dir, _ := e.in.copy.open()
	return e.has(unclosed) && dir != nil && !dir.IsBeingWritten(e.name)
}

// wasDamaged recognises a file that the gate wrote to the copy, and whose content a power cut has kept from the disk.
func (p *pass) wasDamaged(e *entry) bool {
	return p.rebooted && e.copyNow.IsRegular() && e.userNow.IsRegular() && !e.has(hidden|quarantined) && stampOf(e.copyNow) != e.copy &&
		stampOf(e.userNow) == e.user && e.copyNow.Mtime == e.userNow.Mtime && e.copyNow.Size < e.userNow.Size
}

// resolve deals with a file that both sides have changed. isNew is false if the sandbox's version is in quarantine already.
func (p *pass) resolve(e *entry, isNew bool) error {
	switch {
	case !e.copyNow.IsFile() && !e.userNow.IsFile():
		p.releaseQuarantine(e)
		e.state = state{}
		return nil
	case !e.copyNow.IsFile():
		if isNew && e.user != 0 && !e.has(hidden|altered) && p.bulkOf(e.in) == "" {
			p.notes.add("%s is kept: you changed it, and the sandbox removed it", msg.Quote(e.path))
		}
		p.releaseQuarantine(e)
		return p.carryIn(e)
	case !e.userNow.Exists() && !isNew:
		return p.carryIn(e)
	case !e.userNow.Exists():
		if e.user != 0 && p.bulkOf(e.in) == "" {
			p.notes.add("%s is kept: the sandbox changed it, and you removed it", msg.Quote(e.path))
		}
		e.user, e.flags = 0, e.flags&^(hidden|altered|sniffed)
		return p.land(e)
	case !e.userNow.IsFile():
		return p.clash(e)
	}
	return p.resolveVersions(e, isNew)
}

func (p *pass) resolveVersions(e *entry, isNew bool) error {
	inside, err := p.readSource(e, &e.in.copy, e.copyNow)
	if err != nil {
		return err
	}
	defer inside.Close()
	v, err := p.viewOf(e)
	if err != nil {
		return err
	}
	defer v.close()
	switch {
	case v.real != nil && v.real.Equal(inside):
		p.releaseQuarantine(e)
		e.state = state{user: v.stamp, copy: stampOf(inside.Info), flags: p.authorship(e)}
		if v.real.Perm() == inside.Perm() {
			return nil
		}
		return p.show(e, view{real: v.real, shown: v.real, stamp: v.stamp, flags: e.flags})
	case v.shown != nil && v.shown.Equal(inside):
		p.releaseQuarantine(e)
	case isNew:
		if err := p.keepLoser(e, inside, v); err != nil {
			return err
		}
	}
	return p.show(e, v)
}

// keepLoser keeps the sandbox's side of a conflict: in quarantine if it could not have landed, and otherwise beside the user's.
func (p *pass) keepLoser(e *entry, inside *safefs.Content, v view) error {
	defer p.beginLanding(e)()
	e.flags = e.flags&^(hidden|altered) | v.flags&(hidden|altered)
	if verdict := p.judge(e, inside); verdict.refused() {
		return p.quarantine(e, inside, verdict)
	}
	return p.setAside(e)
}

// setAside renames what the copy has to a name beside it, under which it then lands.
func (p *pass) setAside(e *entry) error {
	dir, err := e.in.copy.forWriting()
	if err != nil {
		return err
	}
	aside := conflictName(e.name)
	if err := dir.Rename(e.name, dir, aside); err != nil {
		return err
	}
	path := safefs.Join(e.in.path, aside)
	p.notes.add("both you and the sandbox changed %s: yours keeps the name, and the sandbox's is %s", msg.Quote(e.path), msg.Quote(path))
	p.schedule.now(path, itself|copyTree)
	p.loansStale.CompareAndSwap(false, e.in.loan != nil)
	e.copyNow, e.copy = safefs.Info{}, 0
	return nil
}

func conflictName(name string) string {
	suffix := conflictMark + strings.ToLower(rand.Text()[:6])
	return strings.ToValidUTF8(name[:min(len(name), maxName-len(suffix))], "") + suffix
}

// moveToDropped takes what the copy has out of it, to where the last undo's leavings are kept.
func (p *pass) moveToDropped(e *entry) error {
	if !e.copyNow.Exists() {
		return nil
	}
	from, err := e.in.copy.forWriting()
	if err != nil {
		return err
	}
	path := filepath.Join(p.dir, droppedDir, e.in.path)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	to, err := safefs.OpenDir(path)
	if err != nil {
		return err
	}
	defer to.Close()
	if e.copyNow.IsWhiteout() {
		err = from.Remove(e.name)
	} else {
		err = from.Rename(e.name, to, e.name)
	}
	if err == nil {
		e.copyNow = safefs.Info{}
	}
	return err
}

// readSource returns the version that one side has, once it is whole. One that stays open for writing is taken as it is, now and then.
func (p *pass) readSource(e *entry, s *side, info safefs.Info) (*safefs.Content, error) {
	dir, _ := s.open()
	interval := growthInterval * time.Duration(1+info.Size/growthRate)
	waited := p.schedule.waited(e.path)
	overdue := p.boundary && waited > 0 || waited >= interval
	open := info.IsRegular() && (waited > 0 || info.Age() < recent) && dir.IsBeingWritten(e.name)
	if open && !overdue {
		return nil, notYet{interval - waited}
	}
	info.AwaitSettled()
	c, err := dir.Read(e.name, info)
	if errors.Is(err, fs.ErrPermission) && s == &e.in.copy {
		c, err = readLocked(dir, e.name, info)
	}
	if err != nil {
		return nil, err
	} else if c.Growing && !overdue {
		c.Close()
		return nil, safefs.ErrChanged
	}
	c.Growing = c.Growing || open
	return c, nil
}

// readLocked reads a file of the copy that its owner may not read.
func readLocked(dir *safefs.Dir, name string, info safefs.Info) (*safefs.Content, error) {
	if err := dir.Chmod(name, info.Perm()|0o400); err != nil {
		return nil, err
	}
	c, err := dir.Read(name, info)
	if err = errors.Join(err, dir.Chmod(name, info.Perm())); err != nil {
		c.Close()
		return nil, err
	}
	after, err := dir.Stat(name)
	c.Info, c.Growing = after, !after.Untouched(info)
	return c, err
}

// expect describes a file that is about to be displaced. A program that is writing it gets a moment to finish.
func (p *pass) expect(e *entry, info safefs.Info) safefs.Expected {
	waited := p.schedule.waited(e.path)
	return safefs.Expected{Info: info, EvenIfOpen: waited >= writerTimeout || p.boundary && waited >= flushTimeout*2/3}
}

// stampAfter returns the stamp of a file that the gate has just put in place, or unknown if someone has changed it already.
func stampAfter(dir *safefs.Dir, name string, written safefs.Info) stamp {
	now, err := dir.Stat(name)
	if err != nil || !now.Untouched(written) {
		return unknown
	}
	return stampOf(now)
}
