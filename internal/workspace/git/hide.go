package git

import (
	"encoding/hex"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// When the sandbox commits a file that is in quarantine, the user's index has the new content while the user's file has
// the old. The user's next `git commit -a` would then revert the sandbox's change.
//
// The code in this file hides that difference from git. It sets the skip-worktree bit on the index entry, or, for a
// file that the sandbox deleted, adds a line to info/exclude. In a sparse checkout git manages skip-worktree itself, so
// the assume-unchanged bit is used instead.

// hidingBit returns the flag that paddock uses to hide an entry: assume-unchanged or skip-worktree.
func (m *indexMerge) hidingBit(e *index.Entry) *bool {
	if m.record.get(tableAssumed, e.Name) != "" {
		return &e.AssumeValid
	}
	return &e.SkipWorktree
}

// unhidden returns the user's entries for one path as they would be if paddock had not hidden them.
func (m *indexMerge) unhidden(stages []index.Entry) []index.Entry {
	if len(stages) != 1 || m.record.get(tableHidden, stages[0].Name) == "" {
		return stages
	}
	e := stages[0]
	*m.hidingBit(&e) = false
	return []index.Entry{e}
}

// forgetHidden records that the user's entry is no longer hidden.
func (m *indexMerge) forgetHidden(name string) {
	m.record.set(tableHidden, name, "")
	m.record.set(tableAssumed, name, "")
}

// recordMismatch remembers the raw hash of the user's file if that file does not match what the sandbox has staged.
func (m *indexMerge) recordMismatch(c entryChange, hash string, st *unix.Stat_t) {
	deleted := len(c.new) == 0 && hash != noFile
	differs := len(c.new) == 1 && differsFromFile(c.new[0], hash, st)
	if m.userFiles == nil || (!deleted && !differs) {
		hash = ""
	}
	m.record.set(tableMismatched, c.name, hash)
}

// differsFromFile reports whether git would show a file with this raw hash and stat as modified against an entry.
func differsFromFile(entry index.Entry, hash string, st *unix.Stat_t) bool {
	if entry.Stage != 0 || entry.SkipWorktree || entry.Mode == index.ModeGitlink {
		return false
	}
	if entry.Hash != hash {
		return true
	}
	isExecutable := st.Mode&unix.S_IXUSR != 0
	return isFileStat(st) && isExecutable != (entry.Mode == index.ModeExecutable)
}

// isAtOrBelow reports whether name, or a directory above it, is in paths. name is relative to the working tree, and
// paths are relative to the workspace.
func (p *gitDirPair) isAtOrBelow(paths map[string]bool, name string) bool {
	for name = p.worktreePrefix() + name; name != "." && name != "/"; name = path.Dir(name) {
		if paths[name] {
			return true
		}
	}
	return false
}

func (p *gitDirPair) isQuarantined(name string) bool { return p.isAtOrBelow(p.quarantined, name) }

// hiddenStamp returns a stamp that changes whenever the set of entries to hide may have changed. It also watches the
// directories of the files concerned.
func (p *gitDirPair) hiddenStamp() string {
	var stamps []string
	for name := range p.record.tables[tableMismatched] {
		if p.isQuarantined(name) {
			stamps = append(stamps, name+p.roots[userSide].stampOf(p.worktreePrefix()+name))
			p.watch(path.Dir(path.Join(p.worktree, name)))
		}
	}
	slices.Sort(stamps)
	return digestOf(stamps...)
}

// hideQuarantined hides exactly those entries whose staged version is in quarantine, and returns their paths.
// It changes entries in place.
func (m *indexMerge) hideQuarantined(entries []index.Entry) (map[string]bool, error) {
	for _, c := range m.inward {
		m.record.set(tableMismatched, c.name, "") // The entry is the user's own now.
	}
	m.clearHidingBits(entries)
	hidden := map[string]bool{}
	var excluded, blobs []string
	for _, name := range sortedKeys(m.record.tables[tableMismatched]) {
		stages := stagesOf(entries, name)
		if !m.isQuarantined(name) {
			m.resolveMismatch(name, stages)
			continue
		}
		hash, _ := hashFile(m.userFiles, name, m.hashSize())
		switch {
		case hash != m.record.get(tableMismatched, name):
			// The user has edited the file since, and must be able to commit the edit.
			m.record.set(tableMismatched, name, "")
			if len(stages) == 1 && stages[0].Hash != hash {
				m.notify("your %s lacks a change that the sandbox has staged or committed: `git diff` shows what a commit of it would undo", m.worktreePrefix()+name)
			}
		case len(stages) == 0: // The sandbox has deleted the file.
			excluded = append(excluded, name)
		case len(stages) == 1 && canHide(stages[0]):
			hidden[name] = true
			isNewBlob := m.hideEntry(&stages[0])
			if isNewBlob {
				blobs = append(blobs, hex.EncodeToString([]byte(stages[0].Hash)))
			}
		}
	}
	for name := range m.record.tables[tableHidden] {
		stages := stagesOf(m.ours.Entries, name)
		hiddenOnDisk := len(stages) == 1 && *m.hidingBit(&stages[0])
		if !hidden[name] && !hiddenOnDisk {
			m.forgetHidden(name)
		}
	}
	// The state is saved before the index is written. Otherwise, after a crash, paddock's bit would look like the
	// user's own.
	if len(blobs) > 0 {
		if err := pickError(m.logSandboxObjects(blobs), m.state.save()); err != nil {
			return nil, err
		}
	}
	return hidden, m.excludeDeleted(excluded)
}

// canHide reports whether an entry is not in a conflict, and has neither of the bits that hide an entry from git.
func canHide(entry index.Entry) bool {
	return entry.Stage == 0 && !entry.SkipWorktree && !entry.AssumeValid
}

// clearHidingBits clears the bits that paddock set earlier, except on the entries that this merge replaces.
func (m *indexMerge) clearHidingBits(entries []index.Entry) {
	for name := range m.record.tables[tableHidden] {
		replaced := slices.ContainsFunc(m.outward, func(c entryChange) bool { return c.name == name })
		stages := stagesOf(entries, name)
		if len(stages) == 1 && !replaced {
			*m.hidingBit(&stages[0]) = false
		}
	}
}

// hideEntry sets the hiding bit on an entry and records it. It reports whether the blob differs from the one hidden
// before.
func (m *indexMerge) hideEntry(entry *index.Entry) (isNewBlob bool) {
	before := m.record.get(tableHidden, entry.Name)
	if before == "" {
		m.record.set(tableUnreported, entry.Name, "yes")
	}
	if m.sparse {
		m.record.set(tableAssumed, entry.Name, "yes")
	}
	*m.hidingBit(entry) = true
	m.record.set(tableHidden, entry.Name, entry.Hash)
	return before != entry.Hash
}

// excludeDeleted lists exactly these files in paddock's block of the user's info/exclude.
func (m *indexMerge) excludeDeleted(names []string) error {
	if len(names) == 0 && m.record.get(tableFacts, factHasExcludeBlock) == "" {
		return nil
	}
	m.record.set(tableFacts, factHasExcludeBlock, "yes")
	err := m.common.user.edit(excludeFile, func(content string) string {
		return setBlock(content, m.id+"-"+m.record.id(), excludePatterns(names))
	})
	if err == nil && len(names) == 0 {
		m.record.set(tableFacts, factHasExcludeBlock, "")
	}
	return err
}

// reportHidden tells the user about newly hidden files, since git may refuse to switch branches because of them without
// saying why. It waits for the end of the command, because a file may be hidden for only a moment.
func (p *gitDirPair) reportHidden() {
	for _, name := range sortedKeys(p.record.tables[tableUnreported]) {
		if !p.Boundary {
			p.Touch(p.watchKey)
			return
		}
		if p.record.get(tableHidden, name) != "" {
			p.notify("git overlooks your %s while the staged version is in quarantine, and may refuse a switch or a pull until `paddock restore` or `paddock undo`", p.worktreePrefix()+name)
		}
		p.record.set(tableUnreported, name, "")
	}
}

// resolveMismatch forgets a mismatch whose file is not in quarantine, once the gate has checked all files. It warns
// about a hook or config file that the sandbox changed only in the index, since nothing in quarantine would reveal that
// change.
func (m *indexMerge) resolveMismatch(name string, stages []index.Entry) {
	isSuspect := len(stages) > 0 && m.isAtOrBelow(m.protection.paths, name) && !matchesFile(stages[0], m.userFiles)
	switch {
	case m.Boundary:
		if isSuspect {
			m.notify("the sandbox has staged or committed another version of %s, which git runs: see `git diff` before a checkout, stash or reset writes it", m.worktreePrefix()+name)
		}
		m.record.set(tableMismatched, name, "")
	case isSuspect:
		m.postponed = true
		m.Touch(m.watchKey)
	}
}
