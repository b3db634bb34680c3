package git

import (
	"slices"
	"strconv"
	"strings"
)

const (
	stashRef = "refs/stash"
	// maxLogTail bounds how much of a reflog is searched for new lines, and maxStashLog the whole list of stashes.
	maxLogTail  = 256 << 10
	maxStashLog = 16 << 20
)

func joinLines(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}

// splitLines returns the lines of a text that are not empty.
func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// isLogLine reports whether a line has the form "OLD NEW NAME <EMAIL> TIME ZONE", with perhaps a tab and a message.
func isLogLine(line string, hashSize int) bool {
	header, _, _ := strings.Cut(line, "\t")
	words := strings.SplitN(header, " ", 3)
	if len(words) < 3 || !isHexHash(words[0], hashSize) || !isHexHash(words[1], hashSize) || strings.ContainsAny(line, "\x00\n") {
		return false
	}
	who, when, _ := strings.Cut(words[2], "> ")
	seconds, zone, _ := strings.Cut(when, " ")
	_, err := strconv.ParseUint(seconds, 10, 63)
	return err == nil && strings.Contains(who, " <") && len(zone) == 5 && strings.Contains("+-", zone[:1]) &&
		strings.Trim(zone[1:], "0123456789") == ""
}

// logHashes returns the objects that a line of a reflog names.
func logHashes(line string) []string {
	return slices.DeleteFunc(strings.SplitN(line, " ", 3)[:2], isNullHash)
}

// log returns the end of a ref's log, and whether it has one.
func (r *refStore) log(name string) (lines []string, exists bool) {
	if r.stack != nil {
		lines = slices.Clone(r.stack.Logs[name])
		exists = len(lines) > 0
	} else {
		limit := int64(maxLogTail)
		if name == stashRef {
			limit = maxStashLog
		}
		tail, err := r.dir.readTail("logs/"+name, limit)
		lines, exists = splitLines(tail), err == nil
	}
	for i, line := range lines {
		lines[i] = withoutLogins(name, line)
	}
	return slices.DeleteFunc(lines, func(line string) bool { return !isLogLine(line, r.hashSize) }), exists
}

// withoutLogins cuts the credentials out of a line of a ref's log, where `git pull URL` leaves them.
// The stash keeps its lines as they are, since those are written back.
func withoutLogins(ref, line string) string {
	if ref == stashRef || !strings.Contains(line, "://") {
		return line
	}
	return cutURLLogins(line)
}

// newLogLines returns the lines of a ref's log that come after the last one that the other side has too.
func newLogLines(name string, from, to *refStore) []string {
	if name == stashRef || isPseudoRef(name) {
		return nil
	}
	lines, _ := from.log(name)
	theirs, exists := to.log(name)
	known := make(map[string]bool, len(theirs))
	for _, line := range theirs {
		known[line] = true
	}
	for i, line := range slices.Backward(lines) {
		if known[line] {
			return lines[i+1:]
		}
	}
	if exists && len(lines) > 0 {
		return lines[len(lines)-1:] // The other side has expired its log, and should not get it all back.
	}
	return lines
}

// stashList returns the value of the stash: the lines of its log less their first hash, which git rewrites at a drop.
func (r *refStore) stashList(tip string) string {
	lines, _ := r.log(stashRef)
	for i, line := range lines {
		_, lines[i], _ = strings.Cut(line, " ")
	}
	list := joinLines(lines)
	if refTip(stashRef, list) != tip {
		return unreadableRef // Git writes the log and the ref one after the other.
	}
	return list
}

// stashLog turns the value of the stash back into its log.
func stashLog(list string) []string {
	lines, previous := splitLines(list), ""
	for i, line := range lines {
		hash, _, _ := strings.Cut(line, " ")
		if i == 0 {
			previous = strings.Repeat("0", len(hash))
		}
		lines[i], previous = previous+" "+line, hash
	}
	return lines
}

// refTip returns what git stores in a ref that has this value.
func refTip(name, value string) string {
	if name != stashRef {
		return value
	}
	list := strings.TrimSuffix(value, "\n")
	tip, _, _ := strings.Cut(list[strings.LastIndexByte(list, '\n')+1:], " ")
	return tip
}

// mergeLines applies to ours the lines that were added and removed between base and theirs.
func mergeLines(base, ours, theirs string) string {
	inBase, inOurs, inTheirs := lineSet(base), lineSet(ours), lineSet(theirs)
	merged := slices.DeleteFunc(splitLines(ours), func(line string) bool { return inBase[line] && !inTheirs[line] })
	for _, line := range splitLines(theirs) {
		if !inBase[line] && !inOurs[line] {
			merged = append(merged, line)
		}
	}
	return joinLines(merged)
}

func lineSet(text string) map[string]bool {
	set := map[string]bool{}
	for _, line := range splitLines(text) {
		set[line] = true
	}
	return set
}
