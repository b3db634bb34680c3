package replay

import (
	"bytes"
	"fmt"
	"strconv"
)

// A cell says what is known of one place on the screen. It is inked, or else the background colour of a blank: one of the
// kinds below, plus that colour's number.
type cell uint32

const (
	// inked stands for a character, and for whatever is not known.
	inked cell = iota << 24
	defaultBackground
	basicBackground
	indexedBackground
	rgbBackground

	colourMask = 1<<24 - 1
)

// attribute returns the parameters that select the cell's background.
func (c cell) attribute() string {
	n := int(c & colourMask)
	switch c &^ colourMask {
	case basicBackground:
		return strconv.Itoa(n)
	case indexedBackground:
		return fmt.Sprintf("48;5;%d", n)
	case rgbBackground:
		return fmt.Sprintf("48;2;%d;%d;%d", n>>16, n>>8&0xff, n&0xff)
	}
	return "49"
}

// A pen holds the text attributes that decide how a space looks.
type pen struct {
	background cell
	// marks has a bit for each attribute that makes a space visible, such as underlining.
	marks uint64
}

// apply updates the pen from the parameters of a sequence that sets attributes.
func (p *pen) apply(parameters []byte) {
	const underline, reverse, strike, overline = 4, 7, 9, 53
	fields := bytes.Split(parameters, []byte(";"))
	numbers := parseNumbers(parameters)
	for i := 0; i < len(numbers); i++ {
		switch n := numbers[i]; {
		case bytes.HasPrefix(fields[i], []byte("48:")):
			p.background = inked
		case bytes.HasPrefix(fields[i], []byte("4:")):
			p.marks |= 1 << underline
		case bytes.Contains(fields[i], []byte(":")):
		case n == 0:
			*p = pen{background: defaultBackground}
		case n == underline, n == reverse, n == strike, n == overline:
			p.marks |= 1 << n
		case n == 20+underline, n == 20+reverse, n == 20+strike:
			p.marks &^= 1 << (n - 20)
		case n == 49:
			p.background = defaultBackground
		case n >= 40 && n <= 47, n >= 100 && n <= 107:
			p.background = basicBackground | cell(n)
		case n == 38, n == 48, n == 58:
			colour, used := parseColour(numbers[i+1:])
			i += used
			if n == 48 {
				p.background = colour
			}
		}
	}
}

// parseColour reads an indexed or an RGB colour from the start of n, and says how many numbers it has used.
func parseColour(n []int) (colour cell, used int) {
	switch {
	case len(n) >= 2 && n[0] == 5:
		return indexedBackground | cell(n[1]&0xff), 2
	case len(n) >= 4 && n[0] == 2:
		return rgbBackground | cell(n[1]&0xff<<16|n[2]&0xff<<8|n[3]&0xff), 4
	}
	return inked, len(n)
}
