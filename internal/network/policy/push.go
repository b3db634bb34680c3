package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxRef limits the length of a ref's name, and of a repository's path.
	maxRef         = 1024
	branchPrefix   = "refs/heads/"
	pushSyntaxHint = "write it as push github.com/acme/shop agent/*"
)

// A Push is one push line from the configuration. It names a repository, and the refs in it that may be pushed to.
type Push struct {
	// Origin says where the line was written.
	Origin string

	host Rule
	path string   // as repositoryPath returns it
	refs []string // patterns that match full ref names
}

// ParsePush parses a repository, written as HOST[:PORT]/PATH, and its ref patterns. In a pattern, * matches any
// characters, including slashes. A pattern matches branches unless it starts with refs/.
func ParsePush(repository string, patterns []string) (Push, error) {
	push, err := parseRepository(repository)
	if err != nil {
		return Push{}, msg.WithHint(fmt.Errorf(`bad repository "%s": %w`, msg.Clip(repository), err), pushSyntaxHint)
	}
	if len(patterns) == 0 {
		return Push{}, msg.WithHint(errors.New("a push line names no branch"), pushSyntaxHint)
	}
	for _, pattern := range patterns {
		ref := pattern
		if !strings.HasPrefix(ref, "refs/") {
			ref = branchPrefix + ref
		}
		if !validRef(strings.ReplaceAll(ref, "*", "x")) {
			return Push{}, msg.WithHint(fmt.Errorf(`no branch can match "%s"`, msg.Clip(pattern)),
				"write a name such as main, or a pattern such as agent/* or refs/tags/v*")
		}
		push.refs = append(push.refs, ref)
	}
	return push, nil
}

func parseRepository(s string) (Push, error) {
	authority, path, _ := strings.Cut(s, "/")
	if strings.Contains(s, "://") || strings.Contains(authority, "@") {
		return Push{}, errors.New("it takes no scheme and no user")
	}
	host, err := parseTarget(authority)
	switch {
	case err != nil:
		return Push{}, err
	case host.name == "" || host.wildcard:
		return Push{}, errors.New("it must start with the name of one host")
	case strings.Contains(path, "*"):
		return Push{}, errors.New("each repository needs a line of its own, with no *")
	}
	host.Action = Allow
	p := Push{host: host, path: repositoryPath(strings.TrimSuffix(path, "/"))}
	odd := func(segment string) bool { return findAmbiguity(segment) != "" || strings.Contains(segment, "%") }
	if len(path) > maxRef || slices.ContainsFunc(strings.Split(p.path, "/"), odd) {
		return Push{}, errors.New("a plain path must follow the host")
	}
	return p, nil
}

func repositoryPath(path string) string { return strings.TrimSuffix(path, ".git") }

// validRef applies the rules of git-check-ref-format, so that a name cannot escape from a pattern on a server that
// checks less strictly.
func validRef(ref string) bool {
	if len(ref) > maxRef || !utf8.ValidString(ref) {
		return false
	}
	if strings.ContainsFunc(ref, unicode.IsControl) || strings.ContainsAny(ref, ` ~^:?*[\`) {
		return false
	}
	if strings.Contains(ref, "..") || strings.Contains(ref, "@{") || strings.HasSuffix(ref, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(ref, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

// String returns the line, without the word push.
func (p Push) String() string { return p.repository() + " " + p.patterns() }

func (p Push) repository() string { return p.host.String() + "/" + p.path }

func (p Push) patterns() string {
	words := slices.Clone(p.refs)
	for i, ref := range words {
		if short := strings.TrimPrefix(ref, branchPrefix); !strings.HasPrefix(short, "refs/") {
			words[i] = short
		}
	}
	return strings.Join(words, " ")
}

// knownForge reports whether name is a forge that is known to ignore case in repository paths. It also returns the
// forge's other host names that accept pushes.
func knownForge(name string) (aliases []string, known bool) {
	switch name {
	case "github.com":
		return []string{"ssh.github.com"}, true
	case "gitlab.com", "bitbucket.org":
		return []string{"altssh." + name}, true
	}
	return nil, name == "codeberg.org"
}

// matchesRepository reports whether p is for the repository at path on the given host and port.
func (p Push) matchesRepository(name string, port uint16, path string) bool {
	if !p.host.Matches(name, port) {
		return false
	}
	path = repositoryPath(path)
	_, ignoresCase := knownForge(name)
	// Comparing the lengths rules out non-ASCII letters that fold to ASCII ones, because those take more bytes.
	return path == p.path || ignoresCase && len(path) == len(p.path) && strings.EqualFold(path, p.path)
}

// Pushes is a set of push lines. On a host that any of them names, only what they allow can be pushed.
type Pushes []Push

// Guard returns a push line that applies to the host name or to one of its aliases, if there is one. The gateway must
// then inspect every connection to that name, on any port.
func (ps Pushes) Guard(name string) (Push, bool) {
	for _, p := range ps {
		aliases, _ := knownForge(p.host.name)
		sameHost := name != "" && strings.TrimPrefix(name, "www.") == strings.TrimPrefix(p.host.name, "www.")
		if sameHost || slices.Contains(aliases, name) {
			return p, true
		}
	}
	return Push{}, false
}

// HasRepository reports whether any line is for the repository at path. The path is unescaped, and has no slash at either end.
func (ps Pushes) HasRepository(name string, port uint16, path string) bool {
	return slices.ContainsFunc(ps, func(p Push) bool { return p.matchesRepository(name, port, path) })
}

// A PushVerdict is the decision on one ref of a push.
type PushVerdict struct {
	// Line is the line that allows the ref, or the one that comes closest.
	Line Push
	// Refusal is a clause that says why the ref cannot be pushed. It is empty if the ref is allowed.
	Refusal string
	// Suggestion is a push line that would allow the ref, if there can be one.
	Suggestion string
}

// Ref decides on the update or deletion of one ref in the repository at path. The host must be one for which Guard
// returns a line.
func (ps Pushes) Ref(name string, port uint16, path, ref string, deletes bool) PushVerdict {
	var verdict PushVerdict
	verdict.Line, _ = ps.Guard(name)
	var patterns []string
	matched := false
	for _, p := range ps {
		if matched || !p.matchesRepository(name, port, path) {
			continue
		}
		verdict.Line = p
		patterns = append(patterns, p.patterns())
		matched = validRef(ref) && slices.ContainsFunc(p.refs, func(pattern string) bool {
			return glob([]byte(pattern), []byte(ref), '*', func(a, b byte) bool { return a == b })
		})
	}
	switch {
	case !validRef(ref) || !strings.HasPrefix(ref, "refs/"):
		verdict.Refusal = "that is not a valid name for a ref"
		return verdict
	case deletes:
		verdict.Refusal = "no branch or tag can be deleted"
		return verdict
	case matched:
		return verdict
	case patterns == nil:
		verdict.Refusal = "no push line names this repository"
	default:
		verdict.Refusal = "only " + strings.Join(patterns, " ") + " can be pushed to"
	}
	if lift, err := ParsePush(name+"/"+path, []string{ref}); err == nil {
		verdict.Suggestion = "push " + quoteWord(lift.repository()) + " " + quoteWord(lift.patterns())
	}
	return verdict
}

// quoteWord quotes s if a settings file would not read it as a single word.
func quoteWord(s string) string {
	if msg.Quote(s) != s {
		return strconv.Quote(s)
	}
	return s
}
