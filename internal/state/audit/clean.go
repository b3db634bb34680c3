package audit

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	maxText  = 512 // bytes of one text, such as an argument
	maxItems = 64  // of one list
	// minSecret is the shortest value that is looked for. Hiding "1" everywhere would give it away.
	minSecret = 4
	hidden    = "[hidden]"
)

// A cleaner makes events fit to keep: printable, bounded, and without credentials.
type cleaner struct {
	// secrets holds values, the longest first.
	secrets []string
}

func (c cleaner) with(value string) cleaner {
	if len(value) < minSecret || slices.Contains(c.secrets, value) {
		return c
	}
	// Some texts are escaped before they get here.
	secrets := slices.Concat(c.secrets, []string{value, msg.Escape(value)})
	slices.SortStableFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return cleaner{slices.Compact(secrets)}
}

func (c cleaner) event(e Event) Event {
	e.Time = e.Time.UTC().Truncate(time.Millisecond)
	if i := strings.IndexByte(e.Path, '?'); i >= 0 && e.Verdict != "" {
		e.Path = e.Path[:i]
	}
	e.Argv = c.command(e.Argv)
	e.Reason, e.Rule = hideInURLs(c.hide(e.Reason)), hideInURLs(c.hide(e.Rule))
	// A blocklist's address may hold a token, and a proxy's client can send any URL in place of a host.
	e.Layer, e.Origin, e.Host = hideInURLs(e.Layer), hideInURLs(e.Origin), hideInURLs(c.hide(e.Host))
	for _, s := range []*string{&e.Agent, &e.Host, &e.Method, &e.Action, &e.Path, &e.Repository, &e.Rule, &e.Layer, &e.Origin, &e.Reason, &e.Remedy} {
		*s = c.text(*s)
	}
	// A rule that was altered would allow something else.
	if !slices.Equal(c.list(e.Allow), e.Allow) {
		e.Allow = nil
	}
	e.Argv, e.Refs, e.Secrets = c.list(e.Argv), c.list(e.Refs), c.list(e.Secrets)
	return e
}

func (c cleaner) hide(s string) string {
	for _, secret := range c.secrets {
		s = strings.ReplaceAll(s, secret, hidden)
	}
	return s
}

// text hides before it clips, so that no half of a value is left.
func (c cleaner) text(s string) string {
	s = c.hide(s)
	if s = msg.Escape(s[:min(len(s), 2*maxText)]); len(s) > maxText {
		return strings.ToValidUTF8(s[:maxText], "") + "..."
	}
	return s
}

func (c cleaner) list(items []string) (clean []string) {
	for _, item := range items[:min(len(items), maxItems)] {
		clean = append(clean, c.text(item))
	}
	if len(items) > maxItems {
		clean = append(clean, fmt.Sprintf("... and %d more", len(items)-maxItems))
	}
	return clean
}

// command hides what looks like a credential, a query or a body in a command line. It is a
// best effort, for the values that paddock was not told of.
func (c cleaner) command(argv []string) (clean []string) {
	var line commandLine
	for _, arg := range argv {
		clean = append(clean, line.argument(c.hide(arg)))
	}
	return clean
}

// A commandLine is read word by word, into arguments that are scripts.
type commandLine struct {
	// curl says that the short options have curl's meanings.
	curl bool
	// pending says that the word before announced a value to hide.
	pending bool
}

func (l *commandLine) argument(arg string) string {
	if l.pending && !strings.HasPrefix(arg, "-") {
		l.pending = false
		return hidden
	}
	if scheme, _, ok := strings.Cut(arg, "://"); ok && !strings.ContainsFunc(scheme, notInName) {
		return hideInURL(arg) // whole, since its query may have spaces
	}
	var b strings.Builder
	for rest, first := arg, true; rest != ""; first = false {
		space, word := nextWord(rest)
		b.WriteString(space)
		rest = rest[len(space):]
		keep, secret := l.word(word)
		b.WriteString(keep)
		if !secret {
			rest = rest[len(word):]
			continue
		}
		b.WriteString(hidden)
		if first && strings.HasPrefix(word, "-") {
			break // an option's value is the rest of the argument
		}
		rest = afterValue(rest[len(keep):])
	}
	return b.String()
}

// word returns what to keep of a word. If a value to hide follows, that is a prefix of the word.
func (l *commandLine) word(word string) (keep string, secret bool) {
	bare := strings.ToLower(strings.TrimLeft(word, `"'`))
	if bare == "bearer" || l.pending && (bare == "basic" || bare == "token") {
		l.pending = true
		return word, false
	}
	pending := l.pending
	if l.pending = false; pending && word != "" && word[0] != '-' {
		return "", true
	}
	l.curl = l.curl || bare == "curl" || strings.HasSuffix(bare, "/curl")
	if l.curl && len(word) >= 2 && word[0] == '-' && word[1] != '-' {
		// Short options run together, and the value may follow at once: -sSd, -uNAME:PASSWORD.
		if i := 1 + len(word[1:]) - len(strings.TrimLeft(word[1:], "fiksvGLS")); i < len(word) && strings.Contains("bduFU", word[i:i+1]) {
			l.pending = i+1 == len(word)
			return word[:i+1], !l.pending
		}
	}
	end := strings.IndexAny(word, "=:")
	name := word
	if end >= 0 {
		name = word[:end]
	}
	switch name = strings.TrimLeft(name, `"'`); {
	case !l.announces(name):
	case end >= 0 && end+1 < len(word):
		return word[:end+1], true
	default:
		l.pending = end >= 0 && word[end] == ':' || end < 0 && name[0] == '-'
	}
	return hideInURL(word), false
}

// announces reports whether the value of an option, a variable or a header is one to hide.
func (l *commandLine) announces(name string) bool {
	if name = strings.ToLower(name); strings.ContainsFunc(name, notInName) {
		return false
	}
	if l.curl && (strings.HasPrefix(name, "--data") || slices.Contains([]string{"--json", "--form", "--user", "--proxy-user"}, name)) {
		return true
	}
	return slices.ContainsFunc([]string{"token", "secret", "password", "passwd", "key", "authorization", "cookie", "post-data"},
		func(end string) bool { return strings.HasSuffix(name, end) })
}

func notInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+", r)
}

func nextWord(s string) (space, word string) {
	word = strings.TrimLeftFunc(s, unicode.IsSpace)
	space = s[:len(s)-len(word)]
	if end := strings.IndexFunc(word, unicode.IsSpace); end >= 0 {
		word = word[:end]
	}
	return space, word
}

// afterValue skips a quoted value, or else a word.
func afterValue(s string) string {
	if s[0] == '"' || s[0] == '\'' {
		for i := 1; i < len(s); i++ {
			if s[i] == '\\' && s[0] == '"' {
				i++
			} else if s[i] == s[0] {
				return s[i+1:]
			}
		}
		return ""
	}
	_, word := nextWord(s)
	return s[len(strings.TrimRight(word, `"';`)):]
}

func hideInURLs(s string) string {
	if !strings.ContainsAny(s, "?@#") {
		return s
	}
	var b strings.Builder
	for s != "" {
		space, word := nextWord(s)
		b.WriteString(space + hideInURL(word))
		s = s[len(space)+len(word):]
	}
	return b.String()
}

// hideInURL hides the user, password, query and fragment of a word that may be a URL, with or without its scheme.
func hideInURL(word string) string {
	url := strings.TrimRight(word, `"');:,`)
	closing, scheme, marks := word[len(url):], "", "?"
	if i := strings.Index(url, "://"); i >= 0 && !strings.Contains(url[:i], "?") {
		scheme, url, marks = url[:i+3], url[i+3:], "?#"
	}
	authority := url
	if end := strings.IndexAny(url, "/?#"); end >= 0 {
		authority = url[:end]
	}
	_, afterColon, hasColon := strings.Cut(authority, ":")
	if scheme != "" && !strings.Contains(authority, "@") && strings.Trim(afterColon, "0123456789") != "" {
		authority = url // what follows the colon is no port, but a password with a slash in it
	}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 && (scheme != "" || hasColon && strings.Contains(authority[:at], ":")) {
		url = hidden + url[at:]
	}
	if i := strings.IndexAny(url, marks); i > 0 && i+1 < len(url) && url[i-1] != '$' &&
		(scheme != "" || strings.Contains(url[:i], "/") || strings.Contains(url[i:], "=")) {
		url = url[:i+1] + hidden
	}
	return scheme + url + closing
}
