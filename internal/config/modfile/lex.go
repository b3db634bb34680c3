package modfile

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/sys/charset"
)

type tokenKind uint8

const (
	wordToken tokenKind = iota
	stringToken
	openToken
	closeToken
	newlineToken
)

// A token is a word, a quoted string with its escapes resolved, a parenthesis or a line break.
type token struct {
	kind tokenKind
	text string
	pos  Pos
}

// decode returns a file's text as UTF-8, with every line ending converted to \n.
func decode(name string, data []byte) (string, error) {
	if len(data) > MaxSize {
		return "", Pos{name, 1, 1}.fail("the file is over 1 MiB", "put long lists of hosts in a blocklist, and name it with: deny source URL")
	}
	text := charset.Decode(data)
	// Some tools add a byte order mark to a file that has one already, and DOS ends a file with Ctrl-Z.
	text = strings.TrimSuffix(strings.TrimLeft(text, "\ufeff"), "\x1a")
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

// A lexer holds the text that is left to read, and the position at which that text starts.
type lexer struct {
	rest string
	pos  Pos
}

// advance moves past size bytes and returns them.
func (l *lexer) advance(size int) string {
	passed := l.rest[:size]
	l.rest = l.rest[size:]
	for _, c := range passed {
		l.pos.Column++
		if c == '\n' {
			l.pos.Line++
			l.pos.Column = 1
		}
	}
	return passed
}

// lex splits source into tokens, and drops comments and spaces. name is used in positions.
func lex(name, source string) ([]token, error) {
	input := &lexer{source, Pos{name, 1, 1}}
	var tokens []token
	for input.rest != "" {
		tok := token{pos: input.pos}
		var err error
		char, size := utf8.DecodeRuneInString(input.rest)
		switch {
		case char == '\n':
			tok.kind, tok.text = newlineToken, input.advance(size)
		case char == '(':
			tok.kind, tok.text = openToken, input.advance(size)
		case char == ')':
			tok.kind, tok.text = closeToken, input.advance(size)
		case unicode.IsSpace(char):
			input.advance(size)
			continue
		case char == '#', strings.HasPrefix(input.rest, "//"):
			comment, _, _ := strings.Cut(input.rest, "\n")
			input.advance(len(comment))
			continue
		case strings.HasPrefix(input.rest, "/*"):
			end := strings.Index(input.rest[2:], "*/")
			if end < 0 {
				return nil, tok.pos.fail("this comment has no end", `close it with */, or if it is a pattern, write it in "quotes"`)
			}
			// A comment that spans lines ends the statement, as a line break does.
			comment := input.advance(end + len("/**/"))
			if !strings.Contains(comment, "\n") {
				continue
			}
			tok.kind = newlineToken
		case char == '"':
			tok.kind = stringToken
			tok.text, err = input.readString()
		default:
			tok.text, err = input.readWord()
		}
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, tok)
	}
	return tokens, nil
}

// readChar returns the next character of a word or a string. It refuses invisible characters, which could make the file
// look different to the person who is asked to trust it.
func (l *lexer) readChar() (rune, error) {
	char, size := utf8.DecodeRuneInString(l.rest)
	switch {
	case char == utf8.RuneError && size == 1, char == 0: // UTF-16 with no byte order mark is full of zeros.
		return 0, l.pos.fail("this is not UTF-8 text", "save the file as UTF-8")
	case char != '\t' && unicode.IsControl(char), unicode.Is(unicode.Bidi_Control, char), char == '\u200b', char == '\ufeff':
		return 0, l.pos.fail(fmt.Sprintf("an invisible character, %U, is here", char), "delete it")
	}
	l.advance(size)
	return char, nil
}

// readWord reads up to the next space, parenthesis or quote. Inside ${...} those are part of the word.
func (l *lexer) readWord() (string, error) {
	start, source := l.pos, l.rest
	if first, _ := utf8.DecodeRuneInString(source); strings.ContainsRune("'“”‘’„", first) {
		return "", start.fail(fmt.Sprintf("%c is not a quote here", first), `use straight double quotes: "..."`)
	}
	for depth := 0; ; {
		char, _ := utf8.DecodeRuneInString(l.rest)
		ended := l.rest == "" || char == '\n'
		switch {
		case ended && depth > 0:
			return "", start.fail("a ${ in this word has no }", "close it on the same line")
		case ended, depth == 0 && (unicode.IsSpace(char) || strings.ContainsRune(`()"`, char)):
			return source[:len(source)-len(l.rest)], nil
		case strings.HasPrefix(l.rest, "${"):
			depth++
		case char == '}' && depth > 0:
			depth--
		}
		if _, err := l.readChar(); err != nil {
			return "", err
		}
	}
}

// readString reads a string in double quotes, and resolves its escapes.
func (l *lexer) readString() (string, error) {
	start := l.pos
	l.advance(1)
	var b strings.Builder
	for l.rest != "" && l.rest[0] != '\n' {
		at := l.pos
		c, err := l.readChar()
		switch {
		case err != nil:
			return "", err
		case c == '"':
			return b.String(), nil
		case c != '\\':
			b.WriteRune(c)
		case l.rest != "" && strings.IndexByte(`"\nt`, l.rest[0]) >= 0:
			const escapes, values = `"\nt`, "\"\\\n\t"
			escape := l.advance(1)
			b.WriteByte(values[strings.Index(escapes, escape)])
		default:
			return "", at.fail(`a backslash can stand only before " \ n and t`, `write \\ for a backslash`)
		}
	}
	return "", start.fail("this string has no closing quote", `close it on the same line, and write \n for a line break`)
}
