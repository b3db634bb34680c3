package modfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

type kind uint8

const (
	word kind = iota
	quoted
	opening
	closing
	newline
)

type token struct {
	kind kind
	text string
	pos  Pos
}

// decode returns a file's text as UTF-8 with plain line ends, however an editor saved it.
func decode(name string, data []byte) (string, error) {
	start := Pos{name, 1, 1}
	if len(data) > MaxSize {
		return "", start.fail("the file is over 1 MiB", "put long lists of hosts in a blocklist, and name it with: deny source URL")
	}
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		if len(data)%2 != 0 {
			return "", start.fail("the file starts as UTF-16, but does not end so", "save it as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	// Some tools add a mark to a file that has one, and DOS ends a file with Ctrl-Z.
	data = bytes.TrimSuffix(bytes.TrimLeft(data, "\ufeff"), []byte{0x1a})
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

type lexer struct {
	rest string
	pos  Pos
}

// advance moves past size bytes and returns them.
func (l *lexer) advance(size int) string {
	passed := l.rest[:size]
	l.rest = l.rest[size:]
	for _, c := range passed {
		if l.pos.Column++; c == '\n' {
			l.pos.Line, l.pos.Column = l.pos.Line+1, 1
		}
	}
	return passed
}

func lex(name, source string) ([]token, error) {
	l := &lexer{source, Pos{name, 1, 1}}
	var tokens []token
	for l.rest != "" {
		t := token{pos: l.pos}
		var err error
		switch c, size := utf8.DecodeRuneInString(l.rest); {
		case c == '\n', c == '(', c == ')':
			t.kind, t.text = [...]kind{newline, opening, closing}[strings.IndexRune("\n()", c)], l.advance(size)
		case unicode.IsSpace(c):
			l.advance(size)
			continue
		case c == '#', strings.HasPrefix(l.rest, "//"):
			comment, _, _ := strings.Cut(l.rest, "\n")
			l.advance(len(comment))
			continue
		case strings.HasPrefix(l.rest, "/*"):
			end := strings.Index(l.rest[2:], "*/")
			if end < 0 {
				return nil, t.pos.fail("this comment has no end", `close it with */, or if it is a pattern, write it in "quotes"`)
			}
			if !strings.Contains(l.advance(end+4), "\n") {
				continue
			}
			t.kind = newline
		case c == '"':
			t.kind = quoted
			t.text, err = l.quoted()
		default:
			t.text, err = l.word()
		}
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
	}
	return tokens, nil
}

// next returns the next character of a word or a string. It refuses those that could make a
// file read differently to the person who is asked to trust it.
func (l *lexer) next() (rune, error) {
	c, size := utf8.DecodeRuneInString(l.rest)
	switch {
	case c == utf8.RuneError && size == 1:
		return 0, l.pos.fail("this is not UTF-8 text", "save the file as UTF-8")
	case c != '\t' && unicode.IsControl(c), unicode.Is(unicode.Bidi_Control, c), c == '\u200b', c == '\ufeff':
		return 0, l.pos.fail(fmt.Sprintf("an invisible character, %U, is here", c), "delete it")
	}
	l.advance(size)
	return c, nil
}

// word reads up to a space, a parenthesis or a quote. Within ${...} it reads those too.
func (l *lexer) word() (string, error) {
	start, source := l.pos, l.rest
	if first, _ := utf8.DecodeRuneInString(source); strings.ContainsRune("'“”‘’„", first) {
		return "", start.fail(fmt.Sprintf("%c is not a quote here", first), `use straight double quotes: "..."`)
	}
	for depth := 0; ; {
		c, _ := utf8.DecodeRuneInString(l.rest)
		switch ended := l.rest == "" || c == '\n'; {
		case ended && depth > 0:
			return "", start.fail("a ${ in this word has no }", "close it on the same line")
		case ended, depth == 0 && (unicode.IsSpace(c) || strings.ContainsRune(`()"`, c)):
			return source[:len(source)-len(l.rest)], nil
		case strings.HasPrefix(l.rest, "${"):
			depth++
		case c == '}' && depth > 0:
			depth--
		}
		if _, err := l.next(); err != nil {
			return "", err
		}
	}
}

func (l *lexer) quoted() (string, error) {
	start := l.pos
	l.advance(1)
	var b strings.Builder
	for l.rest != "" && l.rest[0] != '\n' {
		at := l.pos
		c, err := l.next()
		switch {
		case err != nil:
			return "", err
		case c == '"':
			return b.String(), nil
		case c != '\\':
			b.WriteRune(c)
		case l.rest != "" && strings.IndexByte(`"\nt`, l.rest[0]) >= 0:
			b.WriteByte("\"\\\n\t"[strings.Index(`"\nt`, l.advance(1))])
		default:
			return "", at.fail(`a backslash can stand only before " \ n and t`, `write \\ for a backslash`)
		}
	}
	return "", start.fail("this string has no closing quote", `close it on the same line, and write \n for a line break`)
}

// A statement is the words of a line, and the block that follows them.
type statement struct {
	words    []token
	hasBlock bool
	block    []statement
}

// group nests tokens into statements. It stops after the parenthesis that closes opener, if there is one.
func group(tokens []token, opener *token, depth int) (statements []statement, rest []token, err error) {
	var current statement
	finish := func() {
		if len(current.words) > 0 {
			statements = append(statements, current)
		}
		current = statement{}
	}
	for len(tokens) > 0 {
		t := tokens[0]
		switch tokens = tokens[1:]; {
		case t.kind == newline:
			finish()
		case t.kind == closing && opener == nil:
			return nil, nil, t.pos.fail("this ) closes nothing", "delete it, or add the ( that it belongs to")
		case t.kind == closing:
			finish()
			return statements, tokens, nil
		case t.kind != opening:
			current.words = append(current.words, t)
		case len(current.words) == 0:
			return nil, nil, t.pos.fail("this ( has no word before it", "put it on the line of the word that it belongs to")
		case depth == maxDepth:
			return nil, nil, t.pos.fail(fmt.Sprintf("blocks are nested over %d deep", maxDepth), "look for a missing )")
		default:
			if current.block, tokens, err = group(tokens, &t, depth+1); err != nil {
				return nil, nil, err
			}
			current.hasBlock = true
			finish()
		}
	}
	if opener != nil {
		return nil, nil, opener.pos.fail("this ( is never closed", "add the ) at the end of its block")
	}
	finish()
	return statements, nil, nil
}
