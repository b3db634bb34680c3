package gate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A lent directory that the sandbox has moved goes on showing the user's. So its move lands as one rename of that directory,
// or is taken back.

// isMovedLoan reports whether the copy's directory at an entry is the upper layer of a loan from elsewhere.
func (p *pass) isMovedLoan(e *entry) bool {
	if !e.copyNow.IsDir() {
		return false
	}
	p.settingsMu.RLock()
	i := slices.IndexFunc(p.settings.Loans, func(l *loan) bool {
		return l.isMounted() && l.Upper.Inode == e.copyNow.Inode && string(l.Path) != e.path
	})
	var moved *loan
	if i >= 0 {
		moved = p.settings.Loans[i]
	}
	p.settingsMu.RUnlock()
	if moved != nil {
		p.updateLoan(func() { moved.lost = true })
	}
	return moved != nil
}

// followLoans finds the loans that a walk has missed, and lands what has become of them.
func (p *pass) followLoans() {
	for _, l := range slices.Clone(p.settings.Loans) {
		if !l.lost {
			continue
		}
		l.lost = false
		from := string(l.Path)
		// A second search makes up for a rename in the middle of the first.
		at := p.searchCopy(l)
		if at == "" {
			at = p.searchCopy(l)
		}
		switch {
		case at == "":
			l.Removed, l.MovedTo = true, ""
		case at == from:
			l.MovedTo = ""
		case at != string(l.MovedTo):
			// The next walk lands the removal of whatever had that name.
			l.MovedTo = store.Path(at)
			p.schedule.now(at, itself|copyTree)
		case !p.settlesMove(from, at):
			continue
		default:
			if err := p.settleMove(l); err != nil {
				p.schedule.fail(&entry{path: from, scope: itself}, err)
				p.notes.add("the move of %s has not landed yet: %s", msg.Quote(from), describe(err))
				continue
			}
			p.schedule.now(at, itself|bothTrees)
		}
		p.schedule.now(from, itself|copyTree)
	}
}

// settlesMove reports whether this pass is to land a move, or to drop it.
func (p *pass) settlesMove(from, to string) bool {
	if p.discard != nil {
		return p.discard(&entry{node: &node{}, path: from}) || p.discard(&entry{node: &node{}, path: to})
	}
	return p.release != nil && p.release(to) || p.lands(from)
}

// searchCopy returns the path of a loan's upper layer, or "".
func (p *pass) searchCopy(l *loan) (found string) {
	expected := string(cmp.Or(l.MovedTo, l.Path))
	if info, _ := p.copyTop.StatPath(expected); info.IsDir() && info.Inode == l.Upper.Inode {
		return expected
	}
	_ = p.copyTop.WalkTree("", func(parent *safefs.Dir, dir string, name safefs.Entry) (bool, error) {
		if !name.IsDir {
			return false, nil
		}
		if info, _ := parent.Stat(name.Name); info.Inode == l.Upper.Inode {
			found = safefs.Join(dir, name.Name)
			return false, fs.SkipAll
		}
		return true, nil
	})
	return found
}

func (p *pass) settleMove(l *loan) error {
	p.landing.Lock()
	defer p.landing.Unlock()
	if p.discard != nil {
		return p.moveBack(l)
	} else if err := p.lock(); err != nil {
		return err
	}
	why := p.judgeMove(l)
	if why == nil {
		return p.landMove(l)
	}
	p.notes.add("moving %s to %s was taken back: %s", msg.Quote(string(l.Path)), msg.Quote(string(l.MovedTo)), describe(why))
	return p.moveBack(l)
}

// judgeMove returns why a loan may not have its new name, or nil.
func (p *pass) judgeMove(l *loan) error {
	from, to := string(l.Path), string(l.MovedTo)
	parent, _ := safefs.Split(to)
	present, err := p.userTop.StatPath(to)
	protected, _ := p.rules.Protected(to)
	switch {
	case err != nil:
		return err
	case present.Exists():
		return errors.New("you have something of that name")
	case l.Detached:
		return errors.New("you have replaced that directory")
	case parent != "" && (p.base.find(parent) == nil || p.base.find(parent).user == 0) || p.isInLoan(to):
		return errors.New("its new place is not one of your own directories")
	case protected != "" || p.rules.LeadsToProtected(to) || slices.ContainsFunc(strings.Split(to, "/"), rules.IsGitName) || p.inGitDir(to):
		return errors.New("that name is protected")
	case p.inGitDir(from):
		return errors.New("it is part of a bare repository")
	}
	dir, err := p.userTop.Walk(from, false)
	if err != nil {
		return err
	}
	defer dir.Close()
	nodes := p.base.find(from)
	return dir.WalkAll("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		rel := safefs.Join(below, name.Name)
		return name.IsDir, p.judgeMoved(safefs.Spot{Dir: parent, Name: name.Name}, to+"/"+rel, nodes.find(rel))
	})
}

func (p *pass) isInLoan(path string) bool {
	return slices.ContainsFunc(p.settings.Loans, func(l *loan) bool { return safefs.Under(string(l.Path), path) })
}

// judgeMoved judges one of the user's files under the path that it would get. n is its node, if it has one.
func (p *pass) judgeMoved(at safefs.Spot, path string, n *node) error {
	top, _ := p.rules.Protected(path)
	target, notLink := at.Dir.Readlink(at.Name)
	switch {
	case top != "" || rules.IsGitName(at.Name):
		return fmt.Errorf("%s would be a protected path", path)
	case notLink == nil && p.judgeLink(path, target) != "":
		return fmt.Errorf("%s would be %s", path, p.judgeLink(path, target))
	case n != nil && n.has(hidden|altered):
		// Under another name it might no longer be masked, or ignored by git.
		return errors.New("it holds a secret of yours")
	}
	return nil
}

// moveBack gives a loan's upper layer its old name, and sets aside what has taken that.
func (p *pass) moveBack(l *loan) error {
	oldParent, oldName := safefs.Split(string(l.Path))
	newParent, newName := safefs.Split(string(l.MovedTo))
	from, err := p.copyTop.Walk(newParent, false)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := p.copyTop.Walk(oldParent, true)
	if err != nil {
		return err
	}
	defer to.Close()
	if taken, _ := to.Stat(oldName); taken.Exists() {
		aside := conflictName(oldName)
		if err := to.Rename(oldName, to, aside); err != nil {
			return err
		}
		p.schedule.now(safefs.Join(oldParent, aside), itself|copyTree)
	}
	if err := from.Rename(newName, to, oldName); err != nil {
		return err
	}
	l.MovedTo = ""
	return nil
}

func (p *pass) landMove(l *loan) error {
	from, to := string(l.Path), string(l.MovedTo)
	oldParent, oldName := safefs.Split(from)
	newParent, newName := safefs.Split(to)
	w, err := p.journal()
	if err != nil {
		return err
	}
	source, err := p.userTop.Walk(oldParent, false)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := p.userTop.Walk(newParent, false)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := source.Rename(oldName, target, newName); err != nil {
		return err
	}
	moved := *p.base.make(from)
	moved.name = newName
	p.base.remove(from)
	p.baseFile.behind = true
	*p.base.make(to) = moved
	l.Path, l.MovedTo = l.MovedTo, ""
	err = errors.Join(p.saveSettings(), p.baseFile.save(p.base), p.recordMove(w, safefs.Spot{Dir: target, Name: newName}, from, to))
	l.Since = time.Now().UnixNano()
	p.special.load(p.base)
	p.landed.Add(1)
	return errors.Join(err, p.baseFile.save(p.base))
}

// recordMove tells the journal of each path in a directory that has been renamed.
func (p *pass) recordMove(w *journal.Writer, top safefs.Spot, from, to string) error {
	nodes := p.base.find(to)
	var bulkFrom, bulkTo string
	if _, name := safefs.Split(from); hasBulkName(name) {
		bulkFrom, bulkTo = from, to
	}
	record := func(at safefs.Spot, suffix string) error {
		before, err := at.Dir.Stat(at.Name)
		if err != nil || stampOf(before) == 0 {
			return err
		}
		t := journal.Target{Spot: at, Path: to + suffix, Bulk: bulkTo, Present: safefs.Expected{Info: before}}
		if err := w.Moved(t, from+suffix, bulkFrom); err != nil {
			return err
		}
		// Keeping a version gives it a second name, and so a new stamp.
		if n := nodes.find(suffix); n != nil && !n.has(isDir) && n.user == stampOf(before) {
			n.user = stampAfter(at.Dir, at.Name, before)
		}
		return nil
	}
	if err := record(top, ""); err != nil {
		return err
	}
	dir, err := top.Dir.Sub(top.Name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.WalkAll("", func(parent *safefs.Dir, below string, name safefs.Entry) (bool, error) {
		return name.IsDir, record(safefs.Spot{Dir: parent, Name: name.Name}, "/"+safefs.Join(below, name.Name))
	})
}
