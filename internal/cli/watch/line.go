package watch

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A style has the parameters of an SGR sequence. The colours are the terminal's own eight, so they suit any theme.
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

type span struct {
	style style
	text  string
}

// A line is one row of the screen, or a part of one.
type line []span

// of is the only way from a string to the screen, so all that is shown is escaped.
func (s style) of(words string) line { return line{{s, msg.Escape(words)}} }

func join(parts ...line) line { return slices.Concat(parts...) }

func gap(columns int) line { return plain.of(strings.Repeat(" ", max(0, columns))) }

func cells(r rune) int {
	switch kind := width.LookupRune(r).Kind(); {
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
			columns += cells(r)
		}
	}
	return columns
}

// clip ends a line that is too long with an ellipsis.
func (l line) clip(columns int) line {
	if columns <= 0 {
		return nil
	} else if l.width() <= columns {
		return l
	}
	for i, s := range l {
		for at, r := range s.text {
			if columns -= cells(r); columns < 1 {
				return append(l[:i:i], span{s.style, s.text[:at] + "…"})
			}
		}
	}
	return l
}

// fit makes a line exactly so wide.
func (l line) fit(columns int) line {
	l = l.clip(columns)
	return join(l, gap(columns-l.width()))
}

// spread puts two parts at the ends of a line, with filler between. The left gives way.
func spread(left, right line, columns int, s style, filler string) line {
	left = left.clip(columns - right.width())
	return join(left, s.of(strings.Repeat(filler, max(0, columns-left.width()-right.width()))), right)
}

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
