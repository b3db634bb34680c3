// Package msg builds what the user reads: it escapes text that came from a sandbox or a repository, and pairs an error
// with the next step.
package msg

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape spells out whatever in s could steer a terminal or forge a line.
// Every string from a sandbox or a repository passes through it before it is shown.
func Escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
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
	const most = 80
	if runes := []rune(s); len(runes) > most {
		return string(runes[:most]) + "..."
	}
	return s
}

// Nearest returns the known word that was most likely meant, or "" if none is close.
func Nearest(word string, known []string) string {
	word = Clip(word)
	best, least := "", max(2, len(word)/3)+1
	for _, candidate := range known {
		if d := distance(word, candidate); d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the bytes to insert, delete or replace.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Plain takes the colours out of a line of a program's output, and turns its tabs into spaces.
func Plain(line string) string {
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

// Lines joins the parts that are not empty, each starting on a line of its own.
func Lines(parts ...string) string {
	var b strings.Builder
	for _, part := range parts {
		if part != "" && b.Len() > 0 && !strings.HasSuffix(b.String(), "\n") {
			b.WriteByte('\n')
		}
		b.WriteString(part)
	}
	return b.String()
}

// Signed returns lines as paddock prints them, each with its name in front. An indented line continues the one before.
func Signed(lines string) string {
	var b strings.Builder
	for line := range strings.Lines(lines) {
		if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "paddock") {
			b.WriteString("paddock: ")
		}
		b.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	return b.String()
}
