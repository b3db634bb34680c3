package rules

import (
	"path"
	"slices"
	"strings"
)

const wildcards = `*?[\`

// anyDepth is the part of a pattern that matches any number of directories.
const anyDepth = "**"

// A pattern is one of the user's patterns or a path that the gate has found. It covers all below what it matches.
type pattern struct {
	// text is the pattern as it is stored in the Guards. It is empty for a path that was found.
	text string
	// exact and folded are its parts, in the syntax of path.Match.
	exact, folded []segment
	// fixedDepth is the number of parts before the first anyDepth.
	fixedDepth int
	// needsExact is set if folding can change what it matches, as it does for [^a-z].
	needsExact bool
}

// A segment is one part of a pattern, between two slashes.
type segment struct {
	text   string
	isWild bool
}

// matchesAnywhere reports whether a stored pattern is a name in any directory: it has a wildcard and no slash.
// Any other is a path from the workspace's top.
func matchesAnywhere(text string) bool {
	return strings.ContainsAny(text, "*?[") && !strings.ContainsAny(strings.TrimSuffix(text, "/"), `/\`)
}

// compile parses a pattern as it is stored in the Guards.
func compile(text string) pattern {
	clean := path.Clean(text)
	if matchesAnywhere(text) {
		clean = anyDepth + "/" + clean
	}
	p := pattern{text: text, exact: splitSegments(clean), folded: splitSegments(foldCase(nil, clean)), needsExact: strings.ContainsAny(text, "?[")}
	p.fixedDepth = slices.IndexFunc(p.exact, func(part segment) bool { return part.text == anyDepth })
	if p.fixedDepth < 0 {
		p.fixedDepth = len(p.exact)
	}
	return p
}

// compileFound is compile for a path from [Found]. The result has no text, because the user did not write it.
func compileFound(text string) pattern {
	p := compile("./" + text)
	p.text = ""
	return p
}

func splitSegments(text string) (parts []segment) {
	for name := range strings.SplitSeq(text, "/") {
		parts = append(parts, segment{name, strings.ContainsAny(name, wildcards)})
	}
	return parts
}

// escape returns the pattern that matches just this path.
func escape(literal string) string {
	var text strings.Builder
	for _, c := range []byte(literal) {
		if strings.IndexByte(wildcards, c) >= 0 {
			text.WriteByte('\\')
		}
		text.WriteByte(c)
	}
	return text.String()
}

// These are the values of a shortNamesToo argument. It says whether the NTFS short form of a name matches too.
const (
	withShortNames    = true
	withoutShortNames = false
)

func (s segment) matches(name string, shortNamesToo bool) bool {
	matched := s.text == name
	if s.isWild {
		matched, _ = path.Match(s.text, name) // A malformed pattern matches nothing.
	}
	return matched || shortNamesToo && mayBeShortNameOf(name, s.text)
}

// matchSegments returns the number of names in the shortest prefix of the path that the segments match, or 0. If there is
// no match, below says whether they could match something below the path.
func matchSegments(parts []segment, rest string, shortNamesToo bool) (depth int, below bool) {
	// After a mismatch, the last anyDepth swallows one more name, and matching starts again after it. These variables
	// hold the values of i, rest and depth at that point. retry is -1 until there has been an anyDepth.
	retry, retryRest, retryDepth := -1, "", 0
	for i := 0; i < len(parts); {
		if parts[i].text == anyDepth {
			i++
			retry, retryRest, retryDepth = i, rest, depth
			continue
		}
		if rest == "" {
			return 0, true
		}
		name, after, _ := strings.Cut(rest, "/")
		switch {
		case parts[i].matches(name, shortNamesToo):
			i, rest, depth = i+1, after, depth+1
		case retry < 0:
			return 0, false
		default:
			_, retryRest, _ = strings.Cut(retryRest, "/")
			retryDepth++
			i, rest, depth = retry, retryRest, retryDepth
		}
	}
	return max(depth, 1), false
}

// match is matchSegments for every spelling of the path.
func (p *pattern) match(spelled spellings) (depth int, below bool) {
	depth, below = matchSegments(p.folded, spelled.folded, withShortNames)
	if depth == 0 && spelled.wasTrimmed() {
		var also bool
		depth, also = matchSegments(p.folded, spelled.caseFolded, withoutShortNames)
		below = below || also
	}
	if depth == 0 && p.needsExact {
		var also bool
		depth, also = matchSegments(p.exact, spelled.exact, withoutShortNames)
		below = below || also
	}
	return depth, below
}

// leadsTo reports whether moving a directory to the path could make the pattern match files in it that it did not match
// before.
func (p *pattern) leadsTo(spelled spellings) bool {
	if p.fixedDepth > 0 {
		_, below := p.match(spelled)
		return below
	}
	// The pattern applies at any depth, so only a directory with the name of one of its parts makes a difference.
	name := spelled.folded[strings.LastIndexByte(spelled.folded, '/')+1:]
	for _, part := range p.folded[:len(p.folded)-1] {
		if part.text != anyDepth && part.matches(name, withShortNames) {
			return true
		}
	}
	return false
}

// A match is a guard that applies to a path or to a directory above it.
type match struct {
	// depth is the number of names in the guarded path. It is 0 if there is no guard.
	depth int
	// These become the Asked, BuiltIn and Reason of a [Cause].
	userPattern, builtIn, reason string
}

// orShallower returns the match that is nearer to the root, and m if both are equally deep.
func (m match) orShallower(other match) match {
	if m.depth == 0 || other.depth != 0 && other.depth < m.depth {
		return other
	}
	return m
}

// firstMatch returns the shallowest match of any of the patterns, with the given reason.
func firstMatch(patterns []pattern, spelled spellings, reason string) (first match) {
	for i := range patterns {
		if depth, _ := patterns[i].match(spelled); depth > 0 {
			first = first.orShallower(match{depth: depth, userPattern: patterns[i].text, reason: reason})
		}
	}
	return first
}

// firstNames returns the first depth names of a path.
func firstNames(path string, depth int) string {
	for i := range len(path) {
		if path[i] != '/' {
			continue
		}
		depth--
		if depth == 0 {
			return path[:i]
		}
	}
	return path
}
