package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const everyPath = "/**"

// Inspects reports whether a connection that Name allows must have each of its requests put to Request,
// because the answer depends on the request.
func (p *Policy) Inspects(name string, port uint16) bool {
	return !p.whole(name, port).Allowed() && p.Name(name, port).Allowed()
}

// whole decides on a connection whose requests nobody reads: every deny counts, and no allow of only some requests.
func (p *Policy) whole(name string, port uint16) Verdict {
	return p.byName(name, func(r *Rule) bool { return r.onPort(port) && (!r.ForRequests() || r.Action == Deny) })
}

// Request decides on one request, whose path is as CanonicalPath returns it.
func (p *Policy) Request(name string, port uint16, method, canonicalPath string) Verdict {
	return p.byName(name, func(r *Rule) bool { return r.onPort(port) && r.onRequest(method, canonicalPath) })
}

// ForRequests reports whether the rule has a path or methods.
func (r Rule) ForRequests() bool { return r.path != "" }

// onRequest reads an allow to the letter, and a deny as the most lenient server would.
func (r Rule) onRequest(method, path string) bool {
	if !r.ForRequests() {
		return true
	}
	loose := r.Action == Deny
	if loose {
		method = strings.ToUpper(method)
	}
	return (r.methods == "" || slices.Contains(strings.Fields(r.methods), method)) &&
		matchPath(split(r.path, loose), split(path, loose))
}

// pathLength ranks paths by their characters other than wildcards. Of two as long, one with no wildcard is ahead.
func (r Rule) pathLength() int {
	if !r.ForRequests() {
		return 0
	}
	literal := strings.ReplaceAll(strings.ReplaceAll(r.path, everyPath, ""), "*", "")
	if literal == r.path {
		return 2*len(literal) + 2
	}
	return 2*len(literal) + 1
}

func parsePattern(s string) (string, error) {
	if strings.Contains(s, "?") {
		return "", errors.New("a rule cannot match a query")
	}
	path, err := CanonicalPath(s)
	switch {
	case err != nil:
		return "", err
	case strings.HasSuffix(path, "/"):
		return "", errors.New("a path ends in /** for all that is below it, or in a name for that alone")
	case strings.Count(path, "*") != strings.Count(s, "*"):
		return "", errors.New("a * cannot be escaped")
	}
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "**" && strings.Contains(segment, "**") {
			return "", errors.New("** stands alone between slashes")
		}
	}
	return path, nil
}

// parseMethods takes the usual methods in any case. After a path, any word in capitals is one too.
func parseMethods(words []string, afterPath bool) (string, error) {
	methods := make([]string, len(words))
	for i, word := range words {
		methods[i] = strings.ToUpper(word)
		usual := slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, methods[i])
		if !usual && (!afterPath || strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "") {
			return "", fmt.Errorf(`"%s" is not a method`, msg.Escape(word))
		}
	}
	slices.Sort(methods)
	return strings.Join(slices.Compact(methods), " "), nil
}
