package gate

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// maxName is the longest file name, in bytes, that common file systems accept.
const maxName = 255

// resolveConflict handles a file that both sides have changed. A change wins over a removal. isNew is false if the
// sandbox's version is already in quarantine.
func (p *pass) resolveConflict(e *entry, isNew bool) error {
	switch {
	case !e.copyNow.IsFile() && !e.userNow.IsFile():
		// Both sides removed the file.
		p.dropFromQuarantine(e)
		e.state = state{}
		return nil
	case !e.copyNow.IsFile():
		sandboxHadIt := e.userStamp != 0 && !e.has(flagHidden|flagAltered)
		if isNew && sandboxHadIt && p.bulkOf(e.parent) == "" {
			p.notes.add("%s is kept: you changed it, and the sandbox removed it", msg.Quote(e.path))
		}
		p.dropFromQuarantine(e)
		return p.copyIn(e)
	case !e.userNow.Exists() && !isNew:
		return p.copyIn(e)
	case !e.userNow.Exists():
		if e.userStamp != 0 && p.bulkOf(e.parent) == "" {
			p.notes.add("%s is kept: the sandbox changed it, and you removed it", msg.Quote(e.path))
		}
		e.userStamp = 0
		e.flags &^= flagHidden | flagAltered | flagSecretContent
		return p.land(e)
	case !e.userNow.IsFile():
		return p.resolveNameConflict(e)
	}
	return p.resolveFileConflict(e, isNew)
}

// resolveFileConflict is resolveConflict for the case that both sides have a file. The user's version keeps the name.
func (p *pass) resolveFileConflict(e *entry, isNew bool) error {
	inside, err := p.readWhenComplete(e, &e.parent.copy, e.copyNow)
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
	case v.original != nil && v.original.Equal(inside):
		// Both sides made the same change, so at most the mode is left to carry.
		p.dropFromQuarantine(e)
		e.state = state{userStamp: v.stamp, copyStamp: stampOf(inside.Info), flags: p.sandboxContentFlags(e)}
		if v.original.Perm() == inside.Perm() {
			return nil
		}
		return p.applyView(e, view{original: v.original, shown: v.original, stamp: v.stamp, flags: e.flags})
	case v.shown != nil && v.shown.Equal(inside):
		// The sandbox already has what it would be given.
		p.dropFromQuarantine(e)
	case isNew:
		if err := p.keepSandboxVersion(e, inside, v); err != nil {
			return err
		}
	}
	return p.applyView(e, v)
}

// keepSandboxVersion saves the sandbox's side of a conflict. It goes to quarantine if it could not have landed under
// the file's own name, and otherwise beside the user's version.
func (p *pass) keepSandboxVersion(e *entry, inside *safefs.Content, v view) error {
	defer p.beginLanding(e)()
	e.flags &^= flagHidden | flagAltered
	e.flags |= v.flags & (flagHidden | flagAltered)
	if verdict := p.checkChange(e, inside); verdict.refused() {
		return p.putInQuarantine(e, inside, verdict)
	}
	return p.renameAside(e)
}

// resolveNameConflict handles a name under which the sandbox's version cannot land, as when one side has a file and the
// other a directory. The user's version keeps the name, and the sandbox's version gets a new name beside it.
func (p *pass) resolveNameConflict(e *entry) (err error) {
	switch {
	case p.discards(e):
		err = p.moveToDropped(e)
	case p.mayLand(e.path):
		err = p.renameAside(e)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	p.forget(e)
	p.schedule.add(e.path, scopeSelf|scopeBothTrees)
	return nil
}

// renameAside gives the copy's file or directory a conflict name, and schedules it to land under that name.
func (p *pass) renameAside(e *entry) error {
	dir, err := e.parent.copy.openForWriting()
	if err != nil {
		return err
	}
	aside := conflictName(e.name)
	if err := dir.Rename(e.name, dir, aside); err != nil {
		return err
	}
	path := safefs.Join(e.parent.path, aside)
	p.notes.add("both you and the sandbox changed %s: yours keeps the name, and the sandbox's is %s", msg.Quote(e.path), msg.Quote(path))
	p.schedule.add(path, scopeSelf|scopeCopyTree)
	p.noteChangeIn(e.parent)
	e.copyNow, e.copyStamp = safefs.Info{}, 0
	return nil
}

// conflictName returns a new name for the sandbox's side of a conflict. A long name is shortened to make room for the suffix.
func conflictName(name string) string {
	suffix := rules.NewConflictSuffix()
	stem := name[:min(len(name), maxName-len(suffix))]
	return strings.ToValidUTF8(stem, "") + suffix
}
