// Package ignore matches paths against ignore files, which a sandbox may have written.
package ignore

import (
	"slices"
	"strings"
)

// Past these limits a rule is dropped, so that more is held and never less.
const (
	maxRules    = 5000
	maxRuleSize = 512
)

// A rule is one line of an ignore file, as gitignore(5) describes it.
type rule struct {
	// parts is the pattern of each element of a path. A rule that floats has one, for a name at any depth.
	parts                    []string
	floats, negated, dirOnly bool
	// tail is the plain text that a name must end in.
	tail string
}

// Rules holds the rules of one directory, and leads to those above it. The nil Rules ignores nothing.
type Rules struct {
	above *Rules
	dir   string
	rules []rule
	total int
}

// With adds the ignore file of dir, a path from the top, which is itself "".
func (above *Rules) With(dir, source string) *Rules {
	if source == "" {
		return above
	}
	ig := &Rules{above: above, dir: dir}
	if above != nil {
		ig.total = above.total
	}
	for line := range strings.Lines(source) {
		line = strings.TrimPrefix(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\ufeff")
		if trimmed := strings.TrimRight(line, " "); trimmed != line && strings.HasSuffix(trimmed, `\`) {
			line = trimmed + " "
		} else {
			line = trimmed
		}
		if line == "" || line[0] == '#' || len(line) > maxRuleSize || ig.total >= maxRules {
			continue
		}
		var r rule
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.dirOnly = strings.CutSuffix(line, "/")
		r.floats = !strings.Contains(line, "/")
		r.parts = strings.Split(strings.TrimPrefix(line, "/"), "/")
		r.tail = line[strings.LastIndexAny(line, `/*?[]\`)+1:]
		if last := len(r.parts) - 1; !r.floats && r.parts[last] == "**" {
			r.parts = append(r.parts[:last], "*", "**") // what is inside, and not the directory itself
		}
		ig.rules = append(ig.rules, r)
		ig.total++
	}
	return ig
}

// Match reports whether a path from the top is ignored. It does not look at the directories above it.
func (above *Rules) Match(path string, isDir bool) bool {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ig := above; ig != nil; ig = ig.above {
		var parts []string
		for i := range slices.Backward(ig.rules) {
			r := &ig.rules[i]
			if r.dirOnly && !isDir || !strings.HasSuffix(name, r.tail) {
				continue
			}
			if !r.floats && parts == nil {
				parts = strings.Split(strings.TrimPrefix(path[len(ig.dir):], "/"), "/")
			}
			if r.floats && matchName(r.parts[0], name) || !r.floats && matchParts(r.parts, parts) {
				return !r.negated
			}
		}
	}
	return false
}

// matchParts and matchName go back only to the last star, so no pattern takes exponential time.
func matchParts(pattern, parts []string) bool {
	p, star, resume := 0, -1, 0
	for n := 0; n < len(parts); {
		switch {
		case p < len(pattern) && pattern[p] == "**":
			p++
			star, resume = p, n
		case p < len(pattern) && matchName(pattern[p], parts[n]):
			p, n = p+1, n+1
		case star < 0:
			return false
		default:
			resume++
			p, n = star, resume
		}
	}
	for p < len(pattern) && pattern[p] == "**" {
		p++
	}
	return p == len(pattern)
}

func matchName(pattern, name string) bool {
	p, star, resume := 0, -1, 0
	for n := 0; n < len(name); {
		if p < len(pattern) && pattern[p] == '*' {
			p++
			star, resume = p, n
		} else if size := matchByte(pattern[p:], name[n]); size > 0 {
			p, n = p+size, n+1
		} else if star < 0 {
			return false
		} else {
			resume++
			p, n = star, resume
		}
	}
	return strings.TrimLeft(pattern[p:], "*") == ""
}

// matchByte returns how much of the pattern's start matches c, which is 0 if it does not.
func matchByte(pattern string, c byte) int {
	switch {
	case pattern == "":
	case pattern[0] == '[':
		return matchSet(pattern, c)
	case pattern[0] == '\\':
		if len(pattern) > 1 && pattern[1] == c {
			return 2
		}
	case pattern[0] == '?' || pattern[0] == c:
		return 1
	}
	return 0
}

func matchSet(pattern string, c byte) int {
	first, found := 1, false
	if len(pattern) > 1 && (pattern[1] == '!' || pattern[1] == '^') {
		first++
	}
	for i := first; i < len(pattern); i++ {
		if pattern[i] == ']' && i > first {
			if found == (first == 1) {
				return i + 1
			}
			break
		}
		if rest, ok := strings.CutPrefix(pattern[i:], "[:"); ok {
			if class, _, ok := strings.Cut(rest, ":]"); ok {
				for ranges := classRanges(class); ranges != ""; ranges = ranges[2:] {
					found = found || ranges[0] <= c && c <= ranges[1]
				}
				i += len(class) + 3
				continue
			}
		}
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		low, high := pattern[i], pattern[i]
		if i+2 < len(pattern) && pattern[i+1] == '-' && pattern[i+2] != ']' {
			i += 2
			high = pattern[i]
		}
		found = found || low <= c && c <= high
	}
	return 0
}

// classRanges returns the first and last byte of each range in a POSIX class.
func classRanges(class string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\r", "upper": "AZ", "xdigit": "09AFaf",
	}[class]
}
