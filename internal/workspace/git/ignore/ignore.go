// Package ignore matches paths against ignore files, as gitignore(5) describes. Start with [Rules].
//
// A sandbox may have written the files, so the number and size of the rules are limited, and no pattern takes
// exponential time.
package ignore

import (
	"slices"
	"strings"
)

// A rule beyond these limits is dropped, which errs toward ignoring fewer files.
const (
	maxRules    = 5000
	maxRuleSize = 512
)

// A rule is one line of an ignore file, as gitignore(5) describes it.
type rule struct {
	// parts has one pattern for each element of a path. If anyDepth is set, there is a single part, which matches a
	// name at any depth.
	parts                      []string
	anyDepth, negated, dirOnly bool
	// suffix is the literal text at the end of the pattern. Comparing it first rules out most names quickly.
	suffix string
}

// Rules holds the rules of one directory, and links to those of its parent directories. A nil *Rules ignores nothing.
type Rules struct {
	parent *Rules
	dir    string
	rules  []rule
	// total counts the rules here and in all parents.
	total int
}

// With returns the rules extended by source, the content of the ignore file in dir. dir is relative to the top of
// the working tree, and is "" for the top itself. The receiver is not changed.
func (rs *Rules) With(dir, source string) *Rules {
	if source == "" {
		return rs
	}
	child := &Rules{parent: rs, dir: dir}
	if rs != nil {
		child.total = rs.total
	}
	for line := range strings.Lines(source) {
		line = trimLine(line)
		if line == "" || line[0] == '#' || len(line) > maxRuleSize || child.total >= maxRules {
			continue
		}
		child.rules = append(child.rules, parseRule(line))
		child.total++
	}
	return child
}

// trimLine removes the line ending, a UTF-8 byte order mark, and trailing spaces that are not escaped.
// Git matches the bytes of an ignore file as they are, so the text is not decoded.
func trimLine(line string) string {
	line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
	line = strings.TrimPrefix(line, "\ufeff")
	trimmed := strings.TrimRight(line, " ")
	if trimmed != line && strings.HasSuffix(trimmed, `\`) {
		return trimmed + " "
	}
	return trimmed
}

func parseRule(line string) rule {
	var parsed rule
	line, parsed.negated = strings.CutPrefix(line, "!")
	line, parsed.dirOnly = strings.CutSuffix(line, "/")
	parsed.anyDepth = !strings.Contains(line, "/")
	parsed.parts = strings.Split(strings.TrimPrefix(line, "/"), "/")
	parsed.suffix = line[strings.LastIndexAny(line, `/*?[]\`)+1:]
	last := len(parsed.parts) - 1
	if !parsed.anyDepth && parsed.parts[last] == "**" {
		// A trailing "**" matches what is inside a directory, but not the directory itself.
		parsed.parts = append(parsed.parts[:last], "*", "**")
	}
	return parsed
}

// Match reports whether a path, relative to the top of the working tree, is ignored. The last rule that matches decides.
// Match does not check whether a parent directory is ignored.
func (rs *Rules) Match(path string, isDir bool) bool {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for level := rs; level != nil; level = level.parent {
		var parts []string // The path is split only when a rule needs it.
		for i := range slices.Backward(level.rules) {
			candidate := &level.rules[i]
			if (candidate.dirOnly && !isDir) || !strings.HasSuffix(name, candidate.suffix) {
				continue
			}
			if candidate.anyDepth {
				if matchName(candidate.parts[0], name) {
					return !candidate.negated
				}
				continue
			}
			if parts == nil {
				parts = strings.Split(strings.TrimPrefix(path[len(level.dir):], "/"), "/")
			}
			if matchParts(candidate.parts, parts) {
				return !candidate.negated
			}
		}
	}
	return false
}

// matchParts matches the elements of a path against those of a pattern, where "**" stands for any number of elements.
// On a mismatch it backtracks only to the last "**", so no pattern takes exponential time.
func matchParts(pattern, parts []string) bool {
	// star is the position in the pattern after the last "**", and resume is where in the path the rest was last tried.
	inPattern, star, resume := 0, -1, 0
	for inPath := 0; inPath < len(parts); {
		switch {
		case inPattern < len(pattern) && pattern[inPattern] == "**":
			inPattern++
			star, resume = inPattern, inPath
		case inPattern < len(pattern) && matchName(pattern[inPattern], parts[inPath]):
			inPattern, inPath = inPattern+1, inPath+1
		case star < 0:
			return false
		default:
			resume++
			inPattern, inPath = star, resume
		}
	}
	for inPattern < len(pattern) && pattern[inPattern] == "**" {
		inPattern++
	}
	return inPattern == len(pattern)
}

// matchName matches one element of a path against a glob. Like matchParts, it backtracks only to the last star.
func matchName(pattern, name string) bool {
	inPattern, star, resume := 0, -1, 0
	for inName := 0; inName < len(name); {
		if inPattern < len(pattern) && pattern[inPattern] == '*' {
			inPattern++
			star, resume = inPattern, inName
			continue
		}
		size := matchByte(pattern[inPattern:], name[inName])
		switch {
		case size > 0:
			inPattern, inName = inPattern+size, inName+1
		case star < 0:
			return false
		default:
			resume++
			inPattern, inName = star, resume
		}
	}
	return strings.TrimLeft(pattern[inPattern:], "*") == ""
}

// matchByte returns the length of the pattern's first element if that element matches c, and otherwise 0.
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

// matchSet is matchByte for a pattern that starts with a bracket expression, such as [a-z] or [![:digit:]].
func matchSet(pattern string, c byte) int {
	first, found := 1, false
	negated := len(pattern) > 1 && (pattern[1] == '!' || pattern[1] == '^')
	if negated {
		first++
	}
	for i := first; i < len(pattern); i++ {
		if pattern[i] == ']' && i > first {
			if found != negated {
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

// classRanges returns the ranges of a POSIX character class, as pairs of a first and a last byte.
func classRanges(class string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\r", "upper": "AZ", "xdigit": "09AFaf",
	}[class]
}
