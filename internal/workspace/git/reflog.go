package git

import (
	"slices"
	"strconv"
	"strings"
)

const (
	stashRef = "refs/stash"
	// maxLogTail bounds how much of a reflog is searched for new lines. maxStashLog bounds the whole list of stash
	// entries.
	maxLogTail  = 256 << 10
	maxStashLog = 16 << 20
)

// isReflogLine reports whether a line has the form "OLD NEW NAME <EMAIL> TIME ZONE", optionally followed by a tab and a
// message.
func isReflogLine(line string, hashSize int) bool {
	header, _, _ := strings.Cut(line, "\t")
	words := strings.SplitN(header, " ", 3)
	if len(words) < 3 || !isHexHash(words[0], hashSize) || !isHexHash(words[1], hashSize) || strings.ContainsAny(line, "\x00\n") {
		return false
	}
	who, when, _ := strings.Cut(words[2], "> ")
	seconds, zone, _ := strings.Cut(when, " ")
	_, err := strconv.ParseUint(seconds, 10, 63)
	validZone := len(zone) == 5 && strings.Contains("+-", zone[:1]) && strings.Trim(zone[1:], "0123456789") == ""
	return err == nil && strings.Contains(who, " <") && validZone
}

// reflogHashes returns the objects that a line of a reflog names.
func reflogHashes(line string) []string {
	return slices.DeleteFunc(strings.SplitN(line, " ", 3)[:2], isNullHash)
}

// reflog returns the last valid lines of a ref's reflog, and whether the ref has a reflog.
func (r *refStore) reflog(name string) (lines []string, exists bool) {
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
	return slices.DeleteFunc(lines, func(line string) bool { return !isReflogLine(line, r.hashSize) }), exists
}

// withoutLogins removes credentials from a reflog line, where `git pull URL` leaves them. Lines of the stash are left
// unchanged, since they are written back to the user's side.
func withoutLogins(ref, line string) string {
	if ref == stashRef || !strings.Contains(line, "://") {
		return line
	}
	return cutURLLogins(line)
}

// newReflogLines returns the lines of a ref's reflog in from that come after the last line that to also has.
func newReflogLines(name string, from, to *refStore) []string {
	if name == stashRef || isPseudoRef(name) {
		return nil
	}
	lines, _ := from.reflog(name)
	theirs, exists := to.reflog(name)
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
		return lines[len(lines)-1:] // The other side has expired its reflog, and should not get it all back.
	}
	return lines
}

// stashList returns the value of the stash, which is the whole list of stash entries. Each is a reflog line without its
// first hash, because `git stash drop` rewrites that hash.
func (r *refStore) stashList(tip string) string {
	lines, _ := r.reflog(stashRef)
	for i, line := range lines {
		_, lines[i], _ = strings.Cut(line, " ")
	}
	list := joinLines(lines)
	if refTip(stashRef, list) != tip {
		return unreadableRef // Git has written only one of the reflog and the ref so far.
	}
	return list
}

// stashLog converts the value of the stash back to reflog lines.
func stashLog(list string) []string {
	lines := splitLines(list)
	previous := ""
	for i, line := range lines {
		hash, _, _ := strings.Cut(line, " ")
		if i == 0 {
			previous = strings.Repeat("0", len(hash))
		}
		lines[i] = previous + " " + line
		previous = hash
	}
	return lines
}

// refTip returns what git stores in a ref that has this value. It differs from the value only for the stash.
func refTip(name, value string) string {
	if name != stashRef {
		return value
	}
	list := strings.TrimSuffix(value, "\n")
	tip, _, _ := strings.Cut(list[strings.LastIndexByte(list, '\n')+1:], " ")
	return tip
}
