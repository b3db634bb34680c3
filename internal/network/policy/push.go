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
	// maxRef is the longest name of a ref or a repository.
	maxRef    = 1024
	branches  = "refs/heads/"
	pushForms = "write it as push github.com/acme/shop agent/*"
)

// A Push names a repository, and the refs of it that can be pushed to.
type Push struct {
	// Origin says where it was written.
	Origin string

	host Rule
	path string   // as repositoryPath returns it
	refs []string // patterns of whole names
}

// ParsePush reads HOST[:PORT]/PATH and patterns, in which a * stands for any characters, slashes included.
// A pattern is for branches unless it starts with refs/.
func ParsePush(repository string, patterns []string) (Push, error) {
	p, err := parseRepository(repository)
	if err != nil {
		return Push{}, msg.WithHint(fmt.Errorf(`bad repository "%s": %w`, msg.Clip(repository), err), pushForms)
	}
	if len(patterns) == 0 {
		return Push{}, msg.WithHint(errors.New("a push line names no branch"), pushForms)
	}
	for _, pattern := range patterns {
		ref := pattern
		if !strings.HasPrefix(ref, "refs/") {
			ref = branches + ref
		}
		if !validRef(strings.ReplaceAll(ref, "*", "x")) {
			return Push{}, msg.WithHint(fmt.Errorf(`no branch can match "%s"`, msg.Clip(pattern)),
				"write a name such as main, or a pattern such as agent/* or refs/tags/v*")
		}
		p.refs = append(p.refs, ref)
	}
	return p, nil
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
	odd := func(segment string) bool { return ambiguity(segment) != "" || strings.Contains(segment, "%") }
	if len(path) > maxRef || slices.ContainsFunc(strings.Split(p.path, "/"), odd) {
		return Push{}, errors.New("a plain path must follow the host")
	}
	return p, nil
}

func repositoryPath(path string) string { return strings.TrimSuffix(path, ".git") }

// validRef follows git-check-ref-format, so that no name can lead out of a pattern on a server that checks less.
func validRef(ref string) bool {
	if len(ref) > maxRef || !utf8.ValidString(ref) || strings.ContainsFunc(ref, unicode.IsControl) || strings.ContainsAny(ref, ` ~^:?*[\`) ||
		strings.Contains(ref, "..") || strings.Contains(ref, "@{") || strings.HasSuffix(ref, ".") {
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
		if short := strings.TrimPrefix(ref, branches); !strings.HasPrefix(short, "refs/") {
			words[i] = short
		}
	}
	return strings.Join(words, " ")
}

// forge knows the hosts that ignore case in a repository's path, and their other names that take pushes.
func forge(name string) (aliases []string, known bool) {
	switch name {
	case "github.com":
		return []string{"ssh.github.com"}, true
	case "gitlab.com", "bitbucket.org":
		return []string{"altssh." + name}, true
	}
	return nil, name == "codeberg.org"
}

func (p Push) names(name string, port uint16, path string) bool {
	if !p.host.Matches(name, port) {
		return false
	}
	path = repositoryPath(path)
	_, folds := forge(name)
	// Letters outside ASCII that fold into it are longer.
	return path == p.path || folds && len(path) == len(p.path) && strings.EqualFold(path, p.path)
}

// Pushes are, on each host that they name, all that can be pushed.
type Pushes []Push

// Guard returns a line because of which every connection to a name must be read, on any port.
func (ps Pushes) Guard(name string) (Push, bool) {
	for _, p := range ps {
		aliases, _ := forge(p.host.name)
		if name != "" && strings.TrimPrefix(name, "www.") == strings.TrimPrefix(p.host.name, "www.") || slices.Contains(aliases, name) {
			return p, true
		}
	}
	return Push{}, false
}

// Names reports whether a line names the repository at path, which is unescaped and has no slash at either end.
func (ps Pushes) Names(name string, port uint16, path string) bool {
	return slices.ContainsFunc(ps, func(p Push) bool { return p.names(name, port, path) })
}

// A PushVerdict is the decision on one ref of a push.
type PushVerdict struct {
	// Line allows the ref, or is the nearest to doing so.
	Line Push
	// Refusal says why the ref cannot be pushed, as a clause. It is empty if it can.
	Refusal string
	// Lift is a line that would allow it, if any would.
	Lift string
}

// Ref decides on one change to the repository at path, on a host that Guard knows.
func (ps Pushes) Ref(name string, port uint16, path, ref string, deletes bool) PushVerdict {
	var v PushVerdict
	v.Line, _ = ps.Guard(name)
	var patterns []string
	matched := false
	for _, p := range ps {
		if matched || !p.names(name, port, path) {
			continue
		}
		v.Line, patterns = p, append(patterns, p.patterns())
		matched = validRef(ref) && slices.ContainsFunc(p.refs, func(pattern string) bool {
			return glob([]byte(pattern), []byte(ref), '*', func(a, b byte) bool { return a == b })
		})
	}
	switch {
	case !validRef(ref) || !strings.HasPrefix(ref, "refs/"):
		v.Refusal = "that is not a valid name for a ref"
		return v
	case deletes:
		v.Refusal = "no branch or tag can be deleted"
		return v
	case matched:
		return v
	case patterns == nil:
		v.Refusal = "no push line names this repository"
	default:
		v.Refusal = "only " + strings.Join(patterns, " ") + " can be pushed to"
	}
	if lift, err := ParsePush(name+"/"+path, []string{ref}); err == nil {
		v.Lift = "push " + word(lift.repository()) + " " + word(lift.patterns())
	}
	return v
}

// word quotes what a settings file would not read as one word.
func word(s string) string {
	if msg.Quote(s) != s {
		return strconv.Quote(s)
	}
	return s
}
