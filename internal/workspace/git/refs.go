package git

import (
	"fmt"
	"maps"
	"path"
	"slices"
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
	err = firstError(shallowErr, m.landAll(), m.carryIn())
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
	case theirs == base || m.dropping || m.foreign && isWorktreeRef(name) || name == "HEAD" && theirs == "":
		m.toCopy(name, ours)
	case !m.Land:
	case !mayLandRef(name, theirs):
		m.say("%s did not land in %s: git would take other objects for the real ones", name, m.shown())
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
func mayLandRef(name, value string) bool {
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
	if head != m.theirs.values["HEAD"] || head == "" || head == unreadableRef {
		return
	}
	if lines := newLogLines("HEAD", m.ours, m.theirs); len(lines) > 0 {
		m.inward = append(m.inward, refUpdate{"HEAD", head, head, lines})
	}
	if lines := newLogLines("HEAD", m.theirs, m.ours); len(lines) > 0 && m.Land && !m.foreign {
		m.outward = append(m.outward, refUpdate{"HEAD", head, head, lines})
	}
}

// landAll applies the outward updates that name only whole objects.
func (m *refMerge) landAll() error {
	if len(m.outward) == 0 {
		return nil
	}
	updates, refused := m.vet()
	if err := m.noteProvenance(updates); err != nil {
		return err
	}
	var changes []change
	for _, u := range updates {
		if u.old != u.new {
			changes = append(changes, change{changeRef, m.path, u.name, u.old, u.new})
		}
	}
	if err := m.log.add(changes...); err != nil {
		return err
	}
	done, err := m.ours.apply(updates, m.objects())
	failed := slices.DeleteFunc(changes, func(c change) bool { return done[c.name] })
	for _, u := range updates {
		if done[u.name] {
			m.landed(u)
		}
	}
	return firstError(m.log.cancel(failed...), err, refused)
}

// landed does what follows from an outward update.
func (m *refMerge) landed(u refUpdate) {
	if first, ok := m.asides[u.name]; ok {
		why := "changed on both sides"
		if m.elsewhere[first] {
			why = "is checked out in another worktree"
		}
		m.say("%s of %s %s: yours keeps the name, and the sandbox's is %s", first, m.shown(), why, u.name)
		m.toCopy(first, m.ours.values[first])
	}
	if theirs := m.theirs.values[u.name]; theirs == u.new {
		m.setBase(u.name, u.new)
	} else {
		m.setBase(u.name, theirs)
		m.toCopy(u.name, u.new)
	}
}

// hashes returns the objects that an update's new value names, less those that the old one named in a list.
func (u refUpdate) hashes() []string {
	if u.new == u.old || strings.HasPrefix(u.new, symrefPrefix) {
		return nil
	}
	var hashes []string
	old := lineSet(u.old)
	for _, line := range splitLines(u.new) {
		if hash, _, _ := strings.Cut(line, " "); !old[line] {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

// vet lands the sandbox's objects, and returns the outward updates that git would find sound.
func (m *refMerge) vet() (sound []refUpdate, refused error) {
	var wanted []string
	for _, u := range m.outward {
		wanted = append(wanted, u.hashes()...)
		for _, line := range u.log {
			wanted = append(wanted, logHashes(line)...)
		}
	}
	kinds, err := m.require(wanted)
	if err != nil {
		return nil, err
	}
	for _, u := range m.outward {
		needsCommit := u.name == "HEAD" || u.name == stashRef || strings.HasPrefix(u.name, branchPrefix)
		ok := u.name != "HEAD" || len(u.hashes()) > 0 || u.new == u.old || strings.HasPrefix(u.new, symrefPrefix+branchPrefix)
		for _, hash := range u.hashes() {
			ok = ok && kinds[hash] != "" && (kinds[hash] == "commit" || !needsCommit)
		}
		if !ok {
			refused = fmt.Errorf("%s did not land: %w", u.name, errIncomplete)
			continue
		}
		u.log = slices.DeleteFunc(u.log, func(line string) bool {
			return slices.ContainsFunc(logHashes(line), func(hash string) bool { return kinds[hash] == "" })
		})
		// A reftable would take a ref whose name is the directory of one that is still to be deleted.
		if u.old == "" && m.awaitsDeletion(u.name) {
			m.unfinished = true
			continue
		}
		sound = append(sound, u)
	}
	return sound, refused
}

// awaitsDeletion reports whether a ref whose deletion has been put off stands in the way of a new one.
func (m *refMerge) awaitsDeletion(name string) bool {
	if !m.unfinished {
		return false
	}
	for ref := range m.ours.values {
		if m.theirs.values[ref] == "" && (strings.HasPrefix(ref, name+"/") || strings.HasPrefix(name, ref+"/")) {
			return true
		}
	}
	return false
}

func (m *refMerge) carryIn() error {
	if len(m.inward) == 0 {
		return nil
	}
	if err := m.common.supply(); err != nil {
		return err
	}
	// A conflict can add a second update of HEAD, which overrides that of its log.
	updates := map[string]refUpdate{}
	for _, u := range m.inward {
		updates[u.name] = u
	}
	done, err := m.theirs.apply(slices.Collect(maps.Values(updates)), m.objects())
	for name, u := range updates {
		if done[name] {
			m.setBase(name, u.new)
		}
	}
	return err
}
