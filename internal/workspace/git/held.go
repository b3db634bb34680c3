package git

import (
	"encoding/hex"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

// When the sandbox commits a file that is in quarantine, the user's index has the new content and their file the old.
// Their next `git commit -a` would revert the change. This file keeps git from seeing that difference, by the
// skip-worktree bit or, for a file that the sandbox deleted, by a line in info/exclude. In a sparse checkout git sets and
// clears that bit itself, so there it is assume-unchanged.

const (
	blockStart = "# paddock begin "
	blockEnd   = "# paddock end "
)

// ourBit returns the bit by which an entry is held, if it is.
func (m *indexMerge) ourBit(e *index.Entry) *bool {
	if m.record.get(tableAssumed, e.Name) != "" {
		return &e.AssumeValid
	}
	return &e.SkipWorktree
}

// withoutOurBit returns the user's entries as they would be with no quarantine.
func (m *indexMerge) withoutOurBit(stages []index.Entry) []index.Entry {
	if len(stages) != 1 || m.record.get(tableHeld, stages[0].Name) == "" {
		return stages
	}
	e := stages[0]
	*m.ourBit(&e) = false
	return []index.Entry{e}
}

// forgetHeld notes that the user's entry no longer has our bit.
func (m *indexMerge) forgetHeld(name string) {
	m.record.set(tableHeld, name, "")
	m.record.set(tableAssumed, name, "")
}

// noteBehind remembers the user's file, by its raw hash, if it does not match what the sandbox has staged.
func (m *indexMerge) noteBehind(c entryChange, hash string, st *unix.Stat_t) {
	deleted := len(c.new) == 0 && hash != noFile
	differs := len(c.new) == 1 && c.new[0].Stage == 0 && !c.new[0].SkipWorktree && c.new[0].Mode != index.ModeGitlink &&
		(c.new[0].Hash != hash || isFileStat(st) && (st.Mode&unix.S_IXUSR != 0) != (c.new[0].Mode == index.ModeExecutable))
	if m.files == nil || !deleted && !differs {
		hash = ""
	}
	m.record.set(tableBehind, c.name, hash)
}

// isAtOrBelow reports whether a path of the worktree, or a directory above it, is among some paths of the workspace.
func (p *pair) isAtOrBelow(paths map[string]bool, name string) bool {
	for name = p.topPrefix() + name; name != "." && name != "/"; name = path.Dir(name) {
		if paths[name] {
			return true
		}
	}
	return false
}

func (p *pair) isQuarantined(name string) bool { return p.isAtOrBelow(p.quarantined, name) }

// heldStamp changes when a file's need to be held may have.
func (p *pair) heldStamp() string {
	var stamps []string
	for name := range p.record.tables[tableBehind] {
		if p.isQuarantined(name) {
			stamps = append(stamps, name+p.roots[userSide].stampOf(p.topPrefix()+name))
			p.watch(path.Dir(path.Join(p.top, name)))
		}
	}
	slices.Sort(stamps)
	return digestOf(stamps...)
}

// hold sets a bit in entries for just the files that need it, and returns their names.
func (m *indexMerge) hold(entries []index.Entry) (map[string]bool, error) {
	for _, c := range m.inward {
		m.record.set(tableBehind, c.name, "") // The entry is the user's own now.
	}
	for name := range m.record.tables[tableHeld] {
		changed := slices.ContainsFunc(m.outward, func(c entryChange) bool { return c.name == name })
		if stages := stagesOf(entries, name); len(stages) == 1 && !changed {
			*m.ourBit(&stages[0]) = false
		}
	}
	held := map[string]bool{}
	var excluded, blobs []string
	for _, name := range sortedKeys(m.record.tables[tableBehind]) {
		if !m.isQuarantined(name) {
			m.settleBehind(name, stagesOf(entries, name))
			continue
		}
		stages := stagesOf(entries, name)
		hash, _ := hashFile(m.files, name, m.hashSize())
		switch {
		case hash != m.record.get(tableBehind, name):
			// The user has edited the file since, and must be able to commit that.
			m.record.set(tableBehind, name, "")
			if len(stages) == 1 && stages[0].Hash != hash {
				m.say("your %s lacks a change that the sandbox has staged or committed: `git diff` shows what a commit of it would undo", m.topPrefix()+name)
			}
		case len(stages) == 0:
			excluded = append(excluded, name)
		case len(stages) == 1 && stages[0].Stage == 0 && !stages[0].SkipWorktree && !stages[0].AssumeValid:
			if m.record.get(tableHeld, name) == "" {
				m.record.set(tableUntold, name, "yes")
			}
			if m.sparse {
				m.record.set(tableAssumed, name, "yes")
			}
			*m.ourBit(&stages[0]), held[name] = true, true
			if m.record.get(tableHeld, name) != stages[0].Hash {
				m.record.set(tableHeld, name, stages[0].Hash)
				blobs = append(blobs, hex.EncodeToString([]byte(stages[0].Hash)))
			}
		}
	}
	for name := range m.record.tables[tableHeld] {
		if stages := stagesOf(m.ours.Entries, name); !held[name] && (len(stages) != 1 || !*m.ourBit(&stages[0])) {
			m.forgetHeld(name)
		}
	}
	// A bit is on record before it is set, or after a crash it would pass for the user's own.
	if len(blobs) > 0 {
		if err := firstError(m.noteFromSandbox(blobs), m.memory.save()); err != nil {
			return nil, err
		}
	}
	if len(excluded) == 0 && m.record.get(tableFacts, "excluded") == "" {
		return held, nil
	}
	m.record.set(tableFacts, "excluded", "yes")
	err := m.common.user.edit(excludeFile, func(content string) string {
		return setBlock(content, m.id+"-"+m.record.id(), excludePatterns(excluded))
	})
	if err == nil && len(excluded) == 0 {
		m.record.set(tableFacts, "excluded", "")
	}
	return held, err
}

// tellOfHeld names the files that are newly held, since git's own refusal of a switch would puzzle the user.
// It waits for the end of the command, as a hold may last only a moment.
func (p *pair) tellOfHeld() {
	for _, name := range sortedKeys(p.record.tables[tableUntold]) {
		if !p.Boundary {
			p.Touch(p.key)
			return
		}
		if p.record.get(tableHeld, name) != "" {
			p.say("git overlooks your %s while the staged version is in quarantine, and may refuse a switch or a pull until `paddock restore` or `paddock undo`", p.topPrefix()+name)
		}
		p.record.set(tableUntold, name, "")
	}
}

// settleBehind forgets an entry that is not in quarantine, once the gate has judged all files. It names a hook or a config
// file that the sandbox has changed in the index alone, since no quarantine shows that.
func (m *indexMerge) settleBehind(name string, stages []index.Entry) {
	isSuspect := len(stages) > 0 && m.isAtOrBelow(m.protection.paths, name) && !matchesFile(stages[0], m.files)
	switch {
	case m.Boundary:
		if isSuspect {
			m.say("the sandbox has staged or committed another version of %s, which git runs: see `git diff` before a checkout, stash or reset writes it", m.topPrefix()+name)
		}
		m.record.set(tableBehind, name, "")
	case isSuspect:
		m.unfinished = true
		m.Touch(m.key)
	}
}

// excludePatterns returns the lines of an ignore file that match these paths.
func excludePatterns(names []string) []string {
	escaper := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")
	patterns := make([]string, len(names))
	for i, name := range names {
		patterns[i] = "/" + escaper.Replace(name)
	}
	return patterns
}

// setBlock returns an ignore file in which the block with this tag holds just these lines. With none, the block goes.
func setBlock(content, tag string, lines []string) string {
	start, end := blockStart+tag+"\n", blockEnd+tag+"\n"
	block := ""
	if len(lines) > 0 {
		block = start + joinLines(lines) + end
	}
	before, rest, found := strings.Cut(content, start)
	if !found && block != "" && before != "" && !strings.HasSuffix(before, "\n") {
		before += "\n"
	}
	_, after, ended := strings.Cut(rest, end)
	if !ended {
		after = rest
	}
	return before + block + after
}

// userExcludes returns the lines of the user's info/exclude, less the blocks of the mirror with this id.
func userExcludes(content, id string) []string {
	var lines []string
	ours := false
	for _, line := range splitLines(strings.TrimPrefix(content, "\ufeff")) {
		if strings.HasPrefix(line, blockStart) || strings.HasPrefix(line, blockEnd) {
			ours = strings.HasPrefix(line, blockStart+id)
		} else if !ours {
			lines = append(lines, line)
		}
	}
	return lines
}
