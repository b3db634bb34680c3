// Package msg builds the text that the user reads. It escapes text that came from a sandbox or a repository, and
// attaches hints to errors. Start reading at [Escape] and [WithHint].
package msg

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape replaces every character that could control a terminal or forge a line with a Go escape sequence. Every string
// from a sandbox or a repository must pass through it before it is shown.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if unicode.IsPrint(r) && !invalid {
			b.WriteRune(r)
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// EscapeJSON returns a JSON text with the same value, in which every character that could control a terminal is a \u
// escape. Package json leaves some as they are.
func EscapeJSON(text []byte) (escaped []byte) {
	for _, c := range string(text) {
		if c == '\n' || unicode.IsPrint(c) {
			escaped = utf8.AppendRune(escaped, c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// Quote returns s as one word of a shell command that the user can paste.
func Quote(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@,+=%", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	return "'" + strings.ReplaceAll(Escape(s), "'", `'\''`) + "'"
}

// Clip shortens a word that is too long to repeat in a message.
func Clip(s string) string {
	const maxRunes = 80
	if runes := []rune(s); len(runes) > maxRunes {
		return string(runes[:maxRunes]) + "..."
	}
	return s
}

// StripColors removes the colour codes from a line of a program's output, and turns its tabs into spaces.
func StripColors(line string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(line, "\x1b[")
		b.WriteString(before)
		end := strings.IndexFunc(after, func(c rune) bool { return c >= '@' })
		if !found || end < 0 {
			return strings.ReplaceAll(b.String(), "\t", "    ")
		}
		line = after[end+1:]
	}
}

// JoinLines joins the non-empty parts, so that each starts on a new line.
func JoinLines(parts ...string) string {
	var b strings.Builder
	for _, part := range parts {
		if part != "" && b.Len() > 0 && !strings.HasSuffix(b.String(), "\n") {
			b.WriteByte('\n')
		}
		b.WriteString(part)
	}
	return b.String()
}

// Prefixed puts "paddock: " before each line, as paddock prints its messages. It skips lines that already start with
// "paddock", and indented lines, which continue the line before.
func Prefixed(lines string) string {
	var b strings.Builder
	for line := range strings.Lines(lines) {
		if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "paddock") {
			b.WriteString("paddock: ")
		}
		b.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	return b.String()
}
