package git

import (
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A refMerge syncs the refs of one git directory. It first decides on all updates, and then applies them.
type refMerge struct {
	*gitDirPair
	base            map[string]string
	ours, theirs    *refStore
	inward, outward []refUpdate
	// conflictNames maps the name that the sandbox's value gets in a conflict to the ref's original name.
	conflictNames map[string]string
	// busy is set if an update had to wait for a locked index.
	busy error

	// The remaining fields are computed on first use.

	// elsewhere holds the branches that are checked out in worktrees outside the workspace.
	elsewhere map[string]bool
	// dirs holds the directory prefixes of the user's refs.
	dirs map[string]bool
	// indexLocks maps the branch of each linked worktree whose index is locked to the lock file.
	indexLocks map[string]string
}

// syncRefs merges the refs, the reflogs and the list of shallow commits.
func (p *gitDirPair) syncRefs() error {
	merge := refMerge{gitDirPair: p, conflictNames: map[string]string{}}
	var err error
	if merge.base, err = p.state.refsBase(p.record); err != nil {
		return err
	}
	if merge.ours, err = p.userRefs(); err != nil {
		return err
	}
	if p.dropping {
		if err := p.resetReflogs(); err != nil {
			return err
		}
	}
	if merge.theirs, err = readRefs(p.copy, p.hashSize()); err != nil {
		return err
	}
	before := maps.Clone(merge.base)
	shallowErr := p.syncShallow()
	for _, name := range sortedKeys(merge.base, merge.ours.values, merge.theirs.values) {
		if !p.isLinked() || isWorktreeRef(name) {
			merge.decide(name)
		}
	}
	merge.addHeadLogs()
	err = pickError(shallowErr, merge.applyOutward(), merge.applyInward(), merge.busy)
	if !maps.Equal(before, merge.base) {
		p.result.Changed = true
		if saveErr := p.state.saveRefsBase(p.record, merge.base); saveErr != nil {
			return saveErr
		}
	}
	if p.copy.hasPackedRefs {
		p.record.set(tableFacts, factHadPackedRefs, "yes")
	} else if p.Boundary {
		p.record.set(tableFacts, factHadPackedRefs, "")
	}
	return err
}

// userRefs returns the user's refs. They are read only once in each pass.
func (p *gitDirPair) userRefs() (_ *refStore, err error) {
	if p.refs == nil {
		p.refs, err = readRefs(p.user, p.hashSize())
	}
	return p.refs, err
}

// queueInward queues an update of the sandbox's ref.
func (m *refMerge) queueInward(name, value string) {
	m.inward = append(m.inward, refUpdate{name, m.theirs.values[name], value, newReflogLines(name, m.ours, m.theirs)})
}

// queueOutward queues an update of the user's ref.
func (m *refMerge) queueOutward(name, value string) {
	m.outward = append(m.outward, refUpdate{name, m.ours.values[name], value, newReflogLines(name, m.theirs, m.ours)})
}

func (m *refMerge) setBase(name, value string) {
	if value == "" {
		delete(m.base, name)
	} else {
		m.base[name] = value
	}
}

// decide is the three-way merge of one ref. It only queues updates.
func (m *refMerge) decide(name string) {
	base, ours, theirs := m.base[name], m.ours.values[name], m.theirs.values[name]
	isUnreadable := ours == unreadableRef || (theirs == unreadableRef && !m.dropping)
	// These changes by the sandbox never land, and are overwritten.
	isOverruled := m.dropping || (m.external && isWorktreeRef(name)) || (name == "HEAD" && theirs == "")
	switch {
	case isUnreadable: // The ref is left alone on both sides.
	case ours == theirs:
		m.setBase(name, ours)
	case m.indexBusy && m.isHeadOrCurrentBranch(name):
		m.postponed = true
	case theirs == base || isOverruled:
		m.queueInward(name, ours)
	case m.Land:
		m.decideSandboxChange(name, base, ours, theirs)
	}
}

// isHeadOrCurrentBranch reports whether name is HEAD, or the branch that both sides have checked out.
func (m *refMerge) isHeadOrCurrentBranch(name string) bool {
	symref := symrefPrefix + name
	return name == "HEAD" || (m.ours.values["HEAD"] == symref && m.theirs.values["HEAD"] == symref)
}

// decideSandboxChange decides what happens to a ref that the sandbox has changed, in a pass that lands changes.
func (m *refMerge) decideSandboxChange(name, base, ours, theirs string) {
	switch {
	case m.lockedIndexOf(name) != "":
		m.busy = errorAt(m.lockedIndexOf(name), errBusy)
	case !mayLandRef(name, theirs):
		m.notify("%s did not land in %s: git would take other objects or refs for the real ones", name, m.displayPath())
	case theirs == "" && ours == base && !m.mayDelete(name): // The deletion is postponed.
	case name == stashRef:
		if merged := mergeLines(base, ours, theirs); merged != ours {
			m.queueOutward(name, merged)
		} else {
			m.queueInward(name, ours)
		}
	case ours == "" && base != "" && isWorktreeRef(name): // The user has ended the operation that used the ref.
		m.queueInward(name, ours)
	case ours == "" && !m.hasNameConflict(name): // The user has no such ref.
		m.queueOutward(name, theirs)
	case ours != "" && ours == base && !m.isCheckedOutElsewhere(name): // Only the sandbox has changed the ref.
		m.queueOutward(name, theirs)
	default:
		m.resolveConflict(name, ours, theirs)
	}
}

// mayLandRef reports whether a ref may land with this value. It refuses replace refs, under any spelling that a file
// system could treat as refs/replace. It also refuses symbolic refs other than those that git creates itself, since a
// push or a fetch would follow one to another branch.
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

// mayDelete reports whether the deletion of a ref may land now. A deletion is postponed until it is clear that the
// sandbox is not removing the whole git directory.
func (m *refMerge) mayDelete(name string) bool {
	if isWorktreeRef(name) {
		return true
	}
	// Git never removes packed-refs, so if that file has disappeared, the directory is probably being removed.
	if !m.copy.hasPackedRefs && m.record.get(tableFacts, factHadPackedRefs) != "" && !m.Boundary {
		m.postponed = true
		return false
	}
	return m.deletionIsDueFor(name)
}

// hasNameConflict reports whether creating a ref on the user's side would make one name both a ref and a directory of
// refs.
func (m *refMerge) hasNameConflict(name string) bool {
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

// lockedIndexOf returns the path of the index lock that the user's git holds in a linked worktree on this branch, or
// "". The branch must wait for that index, for the reason given at gitDirPair.indexBusy.
func (m *refMerge) lockedIndexOf(branch string) string {
	if m.indexLocks == nil {
		m.indexLocks = map[string]string{}
		names, _ := m.user.list("worktrees") // Any error is reported when the worktrees are visited.
		for _, name := range names {
			lock := "worktrees/" + name + "/index.lock"
			dir, err := m.user.openSubdir(path.Dir(lock))
			if err == nil && dir.has("index.lock") && m.inWorkspace(worktreeOf(dir.path, dir)) {
				if refs, err := readRefsIn(dir, m.hashSize()); err == nil {
					m.indexLocks[SymrefTarget(refs.values["HEAD"])] = lock
				}
			}
			dir.close()
		}
	}
	return m.indexLocks[branch]
}

// isCheckedOutElsewhere reports whether a ref is a branch that a worktree outside the workspace is using.
func (m *refMerge) isCheckedOutElsewhere(name string) bool {
	if !strings.HasPrefix(name, branchPrefix) {
		return false
	}
	if m.elsewhere == nil {
		m.elsewhere = m.branchesElsewhere()
	}
	return m.elsewhere[name]
}

// branchesElsewhere returns the branches that the user's worktrees outside the workspace have checked out or are
// rebasing.
func (p *gitDirPair) branchesElsewhere() map[string]bool {
	branches := map[string]bool{}
	add := func(dir *dirHandle) {
		branches[dir.readLine("rebase-merge/head-name")] = true
		branches[dir.readLine("rebase-apply/head-name")] = true
		if refs, err := readRefsIn(dir, p.hashSize()); err == nil {
			branches[strings.TrimPrefix(refs.values["HEAD"], symrefPrefix)] = true
		}
	}
	if p.external && !isTrue(LastValue(p.userSettings(), "core.bare")) {
		add(p.user.dirHandle)
	}
	for _, name := range p.externalWorktrees(p.user.dirHandle) {
		if dir, err := p.user.openSubdir(name); err == nil {
			add(dir)
			dir.close()
		}
	}
	return branches
}

// resolveConflict handles a ref that both sides changed. The user's value keeps the name. The sandbox's value is saved
// under a second name if it could contain work.
func (m *refMerge) resolveConflict(name, ours, theirs string) {
	// A remote-tracking branch can be fetched again, and a worktree's refs other than HEAD only serve an operation.
	isDisposable := strings.HasPrefix(name, "refs/remotes/") || (name != "HEAD" && isWorktreeRef(name))
	isWork := isHexHash(theirs, m.hashSize()) && !isDisposable
	if !isWork {
		if name == "HEAD" || strings.HasPrefix(name, branchPrefix) {
			m.notify("%s of %s stays as you have it, though the sandbox changed it too", name, m.displayPath())
		}
		m.queueInward(name, ours)
		return
	}
	stem := name + rules.ConflictMark + m.id
	if name == "HEAD" || m.hasNameConflict(stem) {
		stem = branchPrefix + strings.ReplaceAll(strings.TrimPrefix(stem, branchPrefix), "/", "-")
	}
	if m.isLinked() {
		// A linked worktree has no branches of its own to save the value in. The commit stays reachable through the
		// reflog of HEAD.
		m.notify("HEAD of %s stays as you have it; the sandbox's was %s", m.displayPath(), theirs)
		m.queueInward(name, ours)
		return
	}
	newName := stem
	for n := 2; m.ours.values[newName] != "" && m.ours.values[newName] != theirs; n++ {
		newName = fmt.Sprintf("%s-%d", stem, n)
	}
	m.conflictNames[newName] = name
	m.outward = append(m.outward, refUpdate{name: newName, old: m.ours.values[newName], new: theirs})
}

// addHeadLogs queues the new lines of HEAD's reflog. That reflog grows when the current branch moves, even though the
// value of HEAD stays the same.
func (m *refMerge) addHeadLogs() {
	head := m.ours.values["HEAD"]
	if m.indexBusy || head != m.theirs.values["HEAD"] || head == "" || head == unreadableRef {
		return
	}
	if lines := newReflogLines("HEAD", m.ours, m.theirs); len(lines) > 0 {
		m.inward = append(m.inward, refUpdate{"HEAD", head, head, lines})
	}
	if lines := newReflogLines("HEAD", m.theirs, m.ours); len(lines) > 0 && m.Land && !m.external {
		m.outward = append(m.outward, refUpdate{"HEAD", head, head, lines})
	}
}
