package git

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file carries out the updates that a refMerge has decided on.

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

// objects returns hashes, and the objects that the new lines of the log name.
func (u refUpdate) objects() []string {
	hashes := u.hashes()
	for _, line := range u.log {
		hashes = append(hashes, logHashes(line)...)
	}
	return hashes
}

// vet lands the sandbox's objects, and returns the outward updates that git would find sound.
func (m *refMerge) vet() (sound []refUpdate, refused error) {
	var wanted []string
	for _, u := range m.outward {
		wanted = append(wanted, u.objects()...)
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
	var wanted []string
	for _, u := range m.inward {
		wanted = append(wanted, u.objects()...)
	}
	if err := m.common.supply(wanted); err != nil {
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
