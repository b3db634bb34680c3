package git

import (
	"fmt"
	"maps"
	"path"
	"strings"
)

// conflictMark joins the name of a ref that both sides changed to the mirror's id.
const conflictMark = ".paddock-sync-"

// A refMerge brings the refs of a pair in step.
type refMerge struct {
	*pair
	base            map[string]string
	ours, theirs    *refStore // the user's and the sandbox's
	inward, outward []refUpdate
	// asides maps the second name of a ref in conflict to the first.
	asides map[string]string
	// elsewhere holds the branches that worktrees out of the sandbox's sight have checked out, once that is needed.
	elsewhere map[string]bool
	// dirs holds the directories of the user's refs, once that is needed.
	dirs map[string]bool
	// indexLocks has the lock on the index of each linked worktree by its branch, once that is needed. busy says that one was met.
	indexLocks map[string]string
	busy       error
}

func (p *pair) syncRefs() error {
	m := refMerge{pair: p, asides: map[string]string{}}
	var err error
	if m.base, err = p.memory.refsBase(p.record); err != nil {
		return err
	}
	if m.ours, err = p.userRefs(); err != nil {
		return err
	}
	if p.dropping {
		if err := p.dropLogs(); err != nil {
			return err
		}
	}
	if m.theirs, err = readRefs(p.copy, p.hashSize()); err != nil {
		return err
	}
	before := maps.Clone(m.base)
	shallowErr := p.syncShallow()
	for _, name := range sortedKeys(m.base, m.ours.values, m.theirs.values) {
		if !p.linked() || isWorktreeRef(name) {
			m.decide(name)
		}
	}
	m.addHeadLogs()
	err = firstError(shallowErr, m.landAll(), m.carryIn(), m.busy)
	if !maps.Equal(before, m.base) {
		p.result.Changed = true
		if saveErr := p.memory.saveRefsBase(p.record, m.base); saveErr != nil {
			return saveErr
		}
	}
	if p.copy.packed {
		p.record.set(tableFacts, "packed", "yes")
	} else if p.Boundary {
		p.record.set(tableFacts, "packed", "")
	}
	return err
}

// userRefs returns the user's refs, which are read once in a pass.
func (p *pair) userRefs() (_ *refStore, err error) {
	if p.refs == nil {
		p.refs, err = readRefs(p.user, p.hashSize())
	}
	return p.refs, err
}

func (m *refMerge) toCopy(name, value string) {
	m.inward = append(m.inward, refUpdate{name, m.theirs.values[name], value, newLogLines(name, m.ours, m.theirs)})
}

func (m *refMerge) toUser(name, value string) {
	m.outward = append(m.outward, refUpdate{name, m.ours.values[name], value, newLogLines(name, m.theirs, m.ours)})
}

func (m *refMerge) setBase(name, value string) {
	if value == "" {
		delete(m.base, name)
	} else {
		m.base[name] = value
	}
}

// decide is the three-way merge of one ref.
func (m *refMerge) decide(name string) {
	base, ours, theirs := m.base[name], m.ours.values[name], m.theirs.values[name]
	switch {
	case ours == unreadableRef || theirs == unreadableRef && !m.dropping:
	case ours == theirs:
		m.setBase(name, ours)
	case m.indexBusy && (name == "HEAD" || m.ours.values["HEAD"] == symrefPrefix+name && m.theirs.values["HEAD"] == symrefPrefix+name):
		m.unfinished = true
	case theirs == base || m.dropping || m.foreign && isWorktreeRef(name) || name == "HEAD" && theirs == "":
		m.toCopy(name, ours)
	case !m.Land:
	case m.lockedIndexOf(name) != "":
		m.busy = m.user.wrap(m.lockedIndexOf(name), errBusy)
	case !mayLandRef(name, theirs):
		m.say("%s did not land in %s: git would take other objects or refs for the real ones", name, m.shown())
	case theirs == "" && ours == base && !m.mayDelete(name):
	case name == stashRef:
		if merged := mergeLines(base, ours, theirs); merged != ours {
			m.toUser(name, merged)
		} else {
			m.toCopy(name, ours)
		}
	case ours == "" && base != "" && isWorktreeRef(name):
		m.toCopy(name, ours)
	case ours == "" && !m.clashes(name), ours != "" && ours == base && !m.isElsewhere(name):
		m.toUser(name, theirs)
	default:
		m.resolveConflict(name, ours, theirs)
	}
}

// mayLandRef refuses replacement refs, under any spelling that a file system could take for theirs.
// It also refuses symbolic refs but for those that git makes itself, since a push or a fetch would follow one to another branch.
func mayLandRef(name, value string) bool {
	if target, symbolic := strings.CutPrefix(value, symrefPrefix); symbolic && name != "HEAD" {
		remote, isHead := strings.CutSuffix(name, "/HEAD")
		if !isHead || !strings.HasPrefix(remote, "refs/remotes/") || !strings.HasPrefix(target, remote+"/") {
			return false
		}
	}
	for _, ref := range []string{name, strings.TrimPrefix(value, symrefPrefix)} {
		rest, ok := strings.CutPrefix(ref, "refs/")
		kind, _, _ := strings.Cut(rest, "/")
		if ok && (strings.EqualFold(kind, "replace") || strings.ContainsFunc(kind, func(r rune) bool { return r > '~' })) {
			return false
		}
	}
	return true
}

// mayDelete puts a deletion off until it is clear that the whole git directory is not being removed.
func (m *refMerge) mayDelete(name string) bool {
	if isWorktreeRef(name) {
		return true
	}
	// Git never removes packed-refs.
	if !m.copy.packed && m.record.get(tableFacts, "packed") != "" && !m.Boundary {
		m.unfinished = true
		return false
	}
	return m.waitedFor(name)
}

// clashes reports whether a new ref of the user's would need a name to be both a ref and a directory.
func (m *refMerge) clashes(name string) bool {
	stays := func(ref string) bool {
		value := m.ours.values[ref]
		return value != "" && (m.theirs.values[ref] != "" || m.base[ref] != value)
	}
	if m.dirs == nil {
		m.dirs = map[string]bool{}
		for ref := range m.ours.values {
			for dir := path.Dir(ref); stays(ref) && dir != "." && !m.dirs[dir]; dir = path.Dir(dir) {
				m.dirs[dir] = true
			}
		}
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if stays(dir) {
			return true
		}
	}
	return m.dirs[name]
}

// lockedIndexOf returns the lock that the user's git holds on the index of a linked worktree on this branch, or "".
// The branch must wait for that index, as with pair.indexBusy.
func (m *refMerge) lockedIndexOf(branch string) string {
	if m.indexLocks == nil {
		m.indexLocks = map[string]string{}
		names, _ := m.user.list("worktrees") // The visit of the worktrees reports what is wrong.
		for _, name := range names {
			lock := "worktrees/" + name + "/index.lock"
			dir, err := m.user.sub(path.Dir(lock), false)
			if err == nil && dir.has("index.lock") && m.isInSight(worktreeOf(dir.path, dir)) {
				if refs, err := refsIn(dir, m.hashSize()); err == nil {
					m.indexLocks[SymrefTarget(refs.values["HEAD"])] = lock
				}
			}
			dir.close()
		}
	}
	return m.indexLocks[branch]
}

func (m *refMerge) isElsewhere(name string) bool {
	if !strings.HasPrefix(name, branchPrefix) {
		return false
	}
	if m.elsewhere == nil {
		m.elsewhere = m.branchesElsewhere()
	}
	return m.elsewhere[name]
}

// branchesElsewhere returns the branches that the user's worktrees outside the workspace have checked out or are rebasing.
func (p *pair) branchesElsewhere() map[string]bool {
	branches := map[string]bool{}
	add := func(dir *folder) {
		branches[dir.line("rebase-merge/head-name")] = true
		branches[dir.line("rebase-apply/head-name")] = true
		if refs, err := refsIn(dir, p.hashSize()); err == nil {
			branches[strings.TrimPrefix(refs.values["HEAD"], symrefPrefix)] = true
		}
	}
	if p.foreign && !isTrue(LastValue(p.userSettings(), "core.bare")) {
		add(p.user.folder)
	}
	for _, name := range p.foreignWorktrees(p.user.folder) {
		if dir, err := p.user.sub(name, false); err == nil {
			add(dir)
			dir.close()
		}
	}
	return branches
}

// resolveConflict lets the user's value keep the name. The sandbox's gets a second name if it could hold work.
func (m *refMerge) resolveConflict(name, ours, theirs string) {
	isWork := isHexHash(theirs, m.hashSize()) && !strings.HasPrefix(name, "refs/remotes/") && (name == "HEAD" || !isWorktreeRef(name))
	if !isWork {
		if name == "HEAD" || strings.HasPrefix(name, branchPrefix) {
			m.say("%s of %s stays as you have it, though the sandbox changed it too", name, m.shown())
		}
		m.toCopy(name, ours)
		return
	}
	stem := name + conflictMark + m.id
	if name == "HEAD" || m.clashes(stem) {
		stem = branchPrefix + strings.ReplaceAll(strings.TrimPrefix(stem, branchPrefix), "/", "-")
	}
	if m.linked() {
		// The branches are in the common directory. The commit stays within reach through the log of HEAD.
		m.say("HEAD of %s stays as you have it; the sandbox's was %s", m.shown(), theirs)
		m.toCopy(name, ours)
		return
	}
	aside := stem
	for n := 2; m.ours.values[aside] != "" && m.ours.values[aside] != theirs; n++ {
		aside = fmt.Sprintf("%s-%d", stem, n)
	}
	m.asides[aside] = name
	m.outward = append(m.outward, refUpdate{name: aside, old: m.ours.values[aside], new: theirs})
}

// addHeadLogs carries the log of HEAD, which also grows when only its branch moves.
func (m *refMerge) addHeadLogs() {
	head := m.ours.values["HEAD"]
	if m.indexBusy || head != m.theirs.values["HEAD"] || head == "" || head == unreadableRef {
		return
	}
	if lines := newLogLines("HEAD", m.ours, m.theirs); len(lines) > 0 {
		m.inward = append(m.inward, refUpdate{"HEAD", head, head, lines})
	}
	if lines := newLogLines("HEAD", m.theirs, m.ours); len(lines) > 0 && m.Land && !m.foreign {
		m.outward = append(m.outward, refUpdate{"HEAD", head, head, lines})
	}
}
