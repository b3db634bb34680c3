package audit

import (
	"slices"
	"strings"
	"unicode"
)

// command redacts whatever looks like a credential, a query or a request body in a command line. This is a best effort,
// for secrets that paddock was not told about.
func (c cleaner) command(argv []string) (clean []string) {
	var line commandRedactor
	for _, arg := range argv {
		clean = append(clean, line.argument(c.redact(arg)))
	}
	return clean
}

// A commandRedactor redacts a command line word by word. It also splits each argument into words, because an argument
// may be a shell script.
type commandRedactor struct {
	// curl is true once the word curl was seen, so that options are read as curl's.
	curl bool
	// valueFollows is true if the previous word means that the next one must be redacted.
	valueFollows bool
}

// argument returns the next argument of the command line, redacted.
func (l *commandRedactor) argument(arg string) string {
	if l.valueFollows && !strings.HasPrefix(arg, "-") {
		l.valueFollows = false
		return redacted
	}
	if scheme, _, ok := strings.Cut(arg, "://"); ok && !strings.ContainsFunc(scheme, notInName) {
		return redactURL(arg) // A URL is not split into words, because its query may have spaces.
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
		b.WriteString(redacted)
		if first && strings.HasPrefix(word, "-") {
			break // The option's value is the rest of the argument.
		}
		rest = skipValue(rest[len(keep):])
	}
	return b.String()
}

// word returns the text to keep for a word. If secret is true, keep is a prefix of the word, and a value to redact
// starts right after it.
func (l *commandRedactor) word(word string) (keep string, secret bool) {
	bare := strings.ToLower(strings.TrimLeft(word, `"'`))
	isAuthScheme := bare == "bearer" || (l.valueFollows && (bare == "basic" || bare == "token"))
	if isAuthScheme {
		l.valueFollows = true
		return word, false
	}
	isValue := l.valueFollows
	l.valueFollows = false
	if isValue && word != "" && word[0] != '-' {
		return "", true
	}
	l.curl = l.curl || bare == "curl" || strings.HasSuffix(bare, "/curl")
	if l.curl && len(word) >= 2 && word[0] == '-' && word[1] != '-' {
		// Short options can be combined, and a value can follow directly, as in -sSd or -uNAME:PASSWORD.
		const switches, sensitive = "fiksvGLS", "bduFU"
		i := len(word) - len(strings.TrimLeft(word[1:], switches))
		if i < len(word) && strings.Contains(sensitive, word[i:i+1]) {
			l.valueFollows = i+1 == len(word)
			return word[:i+1], !l.valueFollows
		}
	}
	end := strings.IndexAny(word, "=:")
	name := word
	if end >= 0 {
		name = word[:end]
	}
	name = strings.TrimLeft(name, `"'`)
	if l.isSensitive(name) {
		if end >= 0 && end+1 < len(word) {
			return word[:end+1], true
		}
		isHeader := end >= 0 && word[end] == ':'
		isOption := end < 0 && name[0] == '-'
		l.valueFollows = isHeader || isOption
	}
	return redactURL(word), false
}

// isSensitive reports whether the value of an option, a variable or a header with that name must be redacted.
func (l *commandRedactor) isSensitive(name string) bool {
	name = strings.ToLower(name)
	if strings.ContainsFunc(name, notInName) {
		return false
	}
	if l.curl && (strings.HasPrefix(name, "--data") || slices.Contains([]string{"--json", "--form", "--user", "--proxy-user"}, name)) {
		return true
	}
	return slices.ContainsFunc([]string{"token", "secret", "password", "passwd", "key", "authorization", "cookie", "post-data"},
		func(end string) bool { return strings.HasSuffix(name, end) })
}

// notInName reports whether r cannot be part of an option's name, a header's name or a URL scheme.
func notInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+", r)
}

// nextWord returns the leading white space of s, and the word after it.
func nextWord(s string) (space, word string) {
	word = strings.TrimLeftFunc(s, unicode.IsSpace)
	space = s[:len(s)-len(word)]
	if end := strings.IndexFunc(word, unicode.IsSpace); end >= 0 {
		word = word[:end]
	}
	return space, word
}

// skipValue returns what follows the quoted string, or else the word, at the start of text.
func skipValue(text string) string {
	if text[0] == '"' || text[0] == '\'' {
		for i := 1; i < len(text); i++ {
			if text[i] == '\\' && text[0] == '"' {
				i++
			} else if text[i] == text[0] {
				return text[i+1:]
			}
		}
		return ""
	}
	_, word := nextWord(text)
	return text[len(strings.TrimRight(word, `"';`)):]
}

// redactURLs applies redactURL to each word of text.
func redactURLs(text string) string {
	if !strings.ContainsAny(text, "?@#") {
		return text
	}
	var b strings.Builder
	for text != "" {
		space, word := nextWord(text)
		b.WriteString(space + redactURL(word))
		text = text[len(space)+len(word):]
	}
	return b.String()
}

// redactURL redacts the user, password, query and fragment of a word that may be a URL, with or without its scheme.
func redactURL(word string) string {
	url := strings.TrimRight(word, `"');:,`)
	closing := word[len(url):]
	scheme := ""
	marks := "?" // These characters start the part to redact.
	if i := strings.Index(url, "://"); i >= 0 && !strings.Contains(url[:i], "?") {
		scheme, url = url[:i+3], url[i+3:]
		marks = "?#"
	}
	authority := url
	if end := strings.IndexAny(url, "/?#"); end >= 0 {
		authority = url[:end]
	}
	_, afterColon, hasColon := strings.Cut(authority, ":")
	if scheme != "" && !strings.Contains(authority, "@") && strings.Trim(afterColon, "0123456789") != "" {
		authority = url // The colon is followed by no port, but by a password that contains a slash.
	}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		hasPassword := hasColon && strings.Contains(authority[:at], ":")
		if scheme != "" || hasPassword {
			url = redacted + url[at:]
		}
	}
	// $? and $# are shell variables, and start no query.
	if i := strings.IndexAny(url, marks); i > 0 && i+1 < len(url) && url[i-1] != '$' {
		looksLikeURL := scheme != "" || strings.Contains(url[:i], "/") || strings.Contains(url[i:], "=")
		if looksLikeURL {
			url = url[:i+1] + redacted
		}
	}
	return scheme + url + closing
}
