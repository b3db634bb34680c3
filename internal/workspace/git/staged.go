package git

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// An indexMerge brings the indexes of a pair in step.
type indexMerge struct {
	*pair
	base         []index.Entry
	ours, theirs *indexFile // the user's and the sandbox's
	// files is the user's worktree, or nil if there is none.
	files *folder
	// sparse says that the user's worktree is a sparse checkout.
	sparse bool
	// agreed holds the changes that both sides have made.
	inward, outward, agreed []entryChange
}

func (p *pair) syncIndex() error {
	m := indexMerge{pair: p, sparse: p.isSparse()}
	if err := m.read(); err != nil {
		return err
	}
	if m.theirs.stat == nil && len(m.base) > 0 && p.Land && !p.waitedFor("index") {
		return nil // The whole git directory may be about to go.
	}
	if p.top != "" {
		m.files, _ = p.openDir(userSide, p.top)
		defer m.files.close()
	}
	m.compare(p.dropping)
	if hasClash(applyEntryChanges(m.theirs.Entries, m.inward), m.inward) {
		if !p.Land && !p.dropping {
			return nil
		}
		p.say("the index of %s stays as you have it, since the sandbox's cannot be joined with it", p.shown())
		m.compare(true)
	}
	err := firstError(m.land(), m.carryIn())
	if len(m.agreed) == 0 {
		return err
	}
	p.result.Changed = true
	slices.SortFunc(m.agreed, func(a, b entryChange) int { return strings.Compare(a.name, b.name) })
	base := index.Index{Entries: applyEntryChanges(m.base, m.agreed), HashSize: p.hashSize(), Sparse: true}
	return firstError(p.memory.write(p.memory.baseFile(p.record, "index"), base.Encode()), err)
}

func (m *indexMerge) read() error {
	data, err := readOwn(m.memory.baseFile(m.record, "index"))
	if err != nil {
		return err
	}
	// A base that a crash has damaged counts as none, and then the user's entries win.
	if base, err := index.Parse([]byte(data), m.hashSize(), nil); err == nil {
		m.base = base.Entries
	}
	if m.ours, err = readIndexFile(m.user.folder, m.hashSize()); err != nil {
		return err
	}
	m.theirs, err = readIndexFile(m.copy.folder, m.hashSize())
	if err != nil && m.dropping {
		if err = m.copy.removeAll("index"); err == nil {
			m.theirs, err = readIndexFile(m.copy.folder, m.hashSize())
		}
	}
	return err
}

// compare is the three-way merge. Where both sides changed a path, or with userWins everywhere, the user's entry stays.
func (m *indexMerge) compare(userWins bool) {
	m.inward, m.outward, m.agreed = nil, nil, nil
	lists := [3][]index.Entry{m.base, m.ours.Entries, m.theirs.Entries}
	for len(lists[0])+len(lists[1])+len(lists[2]) > 0 {
		name, first := "", true
		for _, list := range lists {
			if len(list) > 0 && (first || list[0].Name < name) {
				name, first = list[0].Name, false
			}
		}
		var stages [3][]index.Entry
		for i := range lists {
			stages[i], lists[i] = cutStages(lists[i], name)
		}
		base, ours, theirs := stages[0], m.withoutOurBit(stages[1]), m.withoutHidingBits(stages[2], stages[0])
		switch {
		case sameStages(ours, theirs):
			if !sameStages(ours, base) {
				m.agreed = append(m.agreed, entryChange{name, base, ours})
			}
		case userWins || sameStages(theirs, base) || m.Land && !sameStages(ours, base):
			m.inward = append(m.inward, entryChange{name, theirs, slices.Clone(ours)})
		case m.Land:
			m.outward = append(m.outward, entryChange{name, ours, slices.Clone(theirs)})
		}
	}
}

// withoutHidingBits returns the sandbox's entries less any new bit that would have the user's git overlook a file.
// Only a sparse checkout may set one, and only for a file that is not there.
func (m *indexMerge) withoutHidingBits(stages, base []index.Entry) []index.Entry {
	if !slices.ContainsFunc(stages, func(e index.Entry) bool { return e.SkipWorktree || e.AssumeValid }) {
		return stages
	}
	var was index.Entry
	if len(base) == 1 {
		was = base[0]
	}
	stages = slices.Clone(stages)
	for i, e := range stages {
		stages[i].AssumeValid = e.AssumeValid && was.AssumeValid
		if e.SkipWorktree && !was.SkipWorktree && e.Mode != index.ModeDir {
			stages[i].SkipWorktree = m.sparse && !m.files.has(e.Name)
		}
	}
	return stages
}

// land writes the user's index, if the sandbox has changed its own or a quarantine has begun or ended.
func (m *indexMerge) land() error {
	if m.user.has("index.lock") && len(m.outward) > 0 {
		return m.user.wrap("index.lock", errBusy)
	}
	refused := m.vet()
	if hasClash(applyEntryChanges(m.ours.Entries, m.outward), m.outward) {
		m.outward, refused = nil, errors.New("the index did not land: a path in it is both a file and a directory")
	}
	m.hashUserFiles()
	if err := m.noteUnseenBlobs(); err != nil {
		return err
	}
	if len(m.outward)+len(m.record.tables[tableBehind])+len(m.record.tables[tableHeld]) == 0 && m.record.get(tableFacts, "excluded") == "" {
		return refused
	}
	entries := m.ours.with(m.outward, m.files)
	held, err := m.hold(entries)
	if err != nil || sameStages(entries, m.ours.Entries) {
		return firstError(err, refused)
	}
	changes := make([]change, len(m.outward))
	for i, c := range m.outward {
		changes[i] = change{changeEntry, m.path, c.name, formatStages(c.old), formatStages(c.new)}
	}
	if err := m.log.around(changes, func() error { return m.ours.replace(entries, m.ours.HasTree) }); err != nil {
		return err
	}
	for name := range m.record.tables[tableHeld] {
		if !held[name] {
			m.forgetHeld(name)
		}
	}
	m.agreed = append(m.agreed, m.outward...)
	return refused
}

// vet lands the sandbox's objects, and drops the outward changes that are unsafe or name an object that is missing.
func (m *indexMerge) vet() (refused error) {
	partial := len(m.outward) > 0 && m.objects().partial
	needsObject := func(e index.Entry) bool {
		return e.Mode != index.ModeGitlink && (!partial || !e.SkipWorktree || e.Mode == index.ModeDir)
	}
	var wanted []string
	for _, c := range m.outward {
		for _, e := range c.new {
			if needsObject(e) {
				wanted = append(wanted, hex.EncodeToString([]byte(e.Hash)))
			}
		}
	}
	kinds, err := m.require(wanted)
	if err != nil {
		m.outward = nil
		return err
	}
	judge := func(e index.Entry) error {
		hash := hex.EncodeToString([]byte(e.Hash))
		switch {
		case !index.SafeName(e.Name) || e.Mode == index.ModeDir && (!m.sparse || !m.isSafeTree(hash)):
			return errors.New("it is not a safe path")
		case isNullHash(hash) || needsObject(e) && e.Mode != index.ModeDir && kinds[hash] != "blob" || e.Mode == index.ModeDir && kinds[hash] != "tree":
			return errIncomplete
		}
		return nil
	}
	m.outward = slices.DeleteFunc(m.outward, func(c entryChange) bool {
		for _, e := range c.new {
			if err := judge(e); err != nil {
				refused = fmt.Errorf("the index entry %s did not land: %w", c.name, err)
				return true
			}
		}
		return false
	})
	return refused
}

// isSafeTree checks the names in the tree of a sparse directory, which git turns into entries unchecked.
func (m *indexMerge) isSafeTree(hash string) bool {
	out, err := m.objects().run(nil, "ls-tree", "-r", "-z", "--name-only", hash)
	for name := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 }) {
		if !index.SafeName(name) {
			return false
		}
	}
	return err == nil
}

// hashUserFiles gives each outward entry the stat of the user's file if that has its content, and otherwise none.
func (m *indexMerge) hashUserFiles() {
	hashes, stats := make([]string, len(m.outward)), make([]*unix.Stat_t, len(m.outward))
	inParallel(len(m.outward), func(i int) {
		c := m.outward[i]
		hash, st := hashFile(m.files, c.name, m.hashSize())
		hashes[i], stats[i] = hash, st
		now := time.Now().Unix()
		for j, e := range c.new {
			c.new[j].Stat = index.Stat{}
			// Git may compare whole seconds. Within this one, a file with an old mtime could be replaced unnoticed.
			if e.Stage == 0 && !e.IntentToAdd && e.Hash == hash && (st.Ctim.Sec < now || st.Mtim.Sec >= now) {
				c.new[j].Stat = index.StatOf(st)
			}
		}
	})
	for i, c := range m.outward {
		m.noteBehind(c, hashes[i], stats[i])
	}
}

// carryIn writes the sandbox's index. An entry gets the stat of the sandbox's file if that is the same as a user's
// file which matches the entry. Mostly the user's git has found that out already.
func (m *indexMerge) carryIn() error {
	if len(m.inward) == 0 {
		return nil
	}
	var wanted []string
	if m.common.extractDir() != "" {
		for _, c := range m.inward {
			for _, e := range c.new {
				wanted = append(wanted, hex.EncodeToString([]byte(e.Hash)))
			}
		}
	}
	if err := m.common.supply(wanted); err != nil {
		return err
	}
	prefix := m.topPrefix()
	inParallel(len(m.inward), func(i int) {
		stages := m.inward[i].new
		for j, e := range stages {
			stages[j].Stat = index.Stat{}
			var user, twin unix.Stat_t
			if m.top == "" || m.opts.Twin == nil || e.Stage != 0 || !m.opts.Twin(prefix+e.Name, &user, &twin) {
				continue
			}
			seen := index.StatOf(&user)
			seen.Dev = e.Stat.Dev // Git does not compare it, as it can change at a reboot.
			if seen == e.Stat && !m.ours.isRacy(e) || !e.IntentToAdd && matchesFile(e, m.files) {
				stages[j].Stat = index.StatOf(&twin)
			}
		}
	})
	hasTree := func(hash string) bool { return m.theirs.HasTree(hash) || m.ours.HasTree(hash) }
	files, _ := m.openDir(copySide, m.top)
	defer files.close()
	if err := m.theirs.replace(m.theirs.with(m.inward, files), hasTree); err != nil {
		return err
	}
	m.agreed = append(m.agreed, m.inward...)
	return nil
}
