package console

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

const (
	escape = 0x1b
	// maxSequence is longer than any sequence that sets a mode.
	maxSequence = 64
	// maxKeyboardDepth is more than any terminal keeps.
	maxKeyboardDepth = 64
	cursorVisible    = 25
	autoWrap         = 7
)

// trackedModes lists the private modes that make a shell unusable if a program dies with them
// switched: cursor keys, wrapping, the cursor, mouse and focus reports, pasting, synchronised
// output, theme and size reports, and last the alternate screen.
var trackedModes = [...]int{1, autoWrap, cursorVisible, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048, 47, 1047, 1049}

// screenModes follows a command's output, to know what to undo when it is gone.
type screenModes struct {
	pending []byte // an unfinished sequence, from its ESC on

	switched      [len(trackedModes)]bool // away from how a terminal starts
	keypad        bool
	otherKeys     bool // xterm's modifyOtherKeys
	keyboardDepth int  // entries pushed under kitty's keyboard protocol
}

func (m *screenModes) scan(output []byte) {
	for len(output) > 0 {
		if len(m.pending) == 0 {
			start := bytes.IndexByte(output, escape)
			if start < 0 {
				return
			}
			output = output[start:]
		}
		m.step(output[0])
		output = output[1:]
	}
}

func (m *screenModes) step(b byte) {
	switch {
	case b == escape:
		m.pending = append(m.pending[:0], b)
		return
	case len(m.pending) == 1 && b == '[', len(m.pending) > 1 && b < '@' && len(m.pending) < maxSequence:
		m.pending = append(m.pending, b)
		return
	case len(m.pending) == 1 && (b == '=' || b == '>'):
		m.keypad = b == '='
	case len(m.pending) == 1 && b == 'c':
		*m = screenModes{}
	case len(m.pending) > 2:
		m.apply(m.pending[2], bytes.Split(m.pending[3:], []byte(";")), b)
	}
	m.pending = m.pending[:0]
}

func (m *screenModes) apply(marker byte, params [][]byte, final byte) {
	number := func(param []byte) int {
		n, _ := strconv.ParseUint(string(param), 10, 16)
		return int(n)
	}
	switch string([]byte{marker, final}) {
	case "?h", "?l":
		for _, param := range params {
			mode := number(param)
			if i := slices.Index(trackedModes[:], mode); i >= 0 {
				m.switched[i] = (final == 'h') != startsOn(mode)
			}
		}
	case ">u":
		m.keyboardDepth = min(m.keyboardDepth+1, maxKeyboardDepth)
	case "<u":
		m.keyboardDepth = max(m.keyboardDepth-max(number(params[0]), 1), 0)
	case ">m":
		if number(params[0]) == 4 {
			m.otherKeys = len(params) > 1 && number(params[1]) != 0
		}
	}
}

func startsOn(mode int) bool { return mode == cursorVisible || mode == autoWrap }

// undo returns the sequences that reset what is switched, and takes them as sent.
func (m *screenModes) undo() []byte {
	var out []byte
	if m.keyboardDepth > 0 {
		out = fmt.Appendf(out, "\x1b[<%du", m.keyboardDepth)
	}
	if m.otherKeys {
		out = append(out, "\x1b[>4m"...)
	}
	if m.keypad {
		out = append(out, "\x1b>"...)
	}
	for i, mode := range trackedModes {
		if m.switched[i] && startsOn(mode) {
			out = fmt.Appendf(out, "\x1b[?%dh", mode)
		} else if m.switched[i] {
			out = fmt.Appendf(out, "\x1b[?%dl", mode)
		}
	}
	if out != nil {
		out = append(out, "\x1b[m"...)
	}
	*m = screenModes{}
	return out
}
