package watch

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A style holds the parameters of an SGR escape sequence. Only the terminal's eight basic colours are used, so that
// they suit any theme.
type style struct{ weight, colour string }

var (
	plain    = style{}
	bold     = style{weight: "1"}
	faint    = style{weight: "2"}
	inverse  = style{weight: "7"}
	red      = style{colour: "31"}
	green    = style{colour: "32"}
	yellow   = style{colour: "33"}
	magenta  = style{colour: "35"}
	cyan     = style{colour: "36"}
	headline = style{"1", "36"}
	urgent   = style{"1", "33"}
)

// A span is text in one style.
type span struct {
	style style
	text  string
}

// A line is one row of the screen, or a part of one.
type line []span

// of returns text in the style s. It is the only way to turn a string into a line, which ensures that everything on
// the screen is escaped.
func (s style) of(words string) line { return line{{s, msg.Escape(words)}} }

func join(parts ...line) line { return slices.Concat(parts...) }

func gap(columns int) line { return plain.of(strings.Repeat(" ", max(0, columns))) }

// runeWidth returns the number of terminal columns that r occupies.
func runeWidth(r rune) int {
	kind := width.LookupRune(r).Kind()
	switch {
	case r > unicode.MaxASCII && unicode.In(r, unicode.Mn, unicode.Me):
		return 0
	case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
		return 2
	}
	return 1
}

func (l line) width() (columns int) {
	for _, s := range l {
		for _, r := range s.text {
			columns += runeWidth(r)
		}
	}
	return columns
}

// clip shortens a line that is wider than columns, and ends it with an ellipsis.
func (l line) clip(columns int) line {
	if columns <= 0 {
		return nil
	}
	if l.width() <= columns {
		return l
	}
	for i, s := range l {
		for at, r := range s.text {
			columns -= runeWidth(r)
			if columns < 1 {
				return append(l[:i:i], span{s.style, s.text[:at] + "…"})
			}
		}
	}
	return l
}

// fit clips or pads a line to exactly the given width.
func (l line) fit(columns int) line {
	l = l.clip(columns)
	return join(l, gap(columns-l.width()))
}

// justify puts left and right at the two ends of a line, and repeats filler between them. If they do not fit, left is
// clipped.
func justify(left, right line, columns int, s style, filler string) line {
	left = left.clip(columns - right.width())
	return join(left, s.of(strings.Repeat(filler, max(0, columns-left.width()-right.width()))), right)
}

// encode returns the line with its escape sequences. If colour is false, only the weights are used.
func (l line) encode(colour bool) string {
	var out strings.Builder
	for _, s := range l {
		if !colour {
			s.style.colour = ""
		}
		if codes := strings.Trim(s.style.weight+";"+s.style.colour, ";"); codes != "" {
			out.WriteString("\x1b[" + codes + "m" + s.text + "\x1b[m")
		} else {
			out.WriteString(s.text)
		}
	}
	return out.String()
}
