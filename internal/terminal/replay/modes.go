package replay

import (
	"fmt"
	"slices"
)

const (
	// maxKeyboardDepth is more than any terminal keeps.
	maxKeyboardDepth = 64

	autoWrap      = 7
	cursorVisible = 25
	synchronised  = 2026
)

// trackedModes lists the private modes that make a shell unusable if a program dies with them switched: cursor
// keys, wrapping, the cursor, mouse and focus reports, pasting, synchronised output, and theme and size reports.
var trackedModes = [...]int{1, autoWrap, cursorVisible, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, synchronised, 2031, 2048}

// Modes follows what a program's output switches in a terminal. The zero value is how a terminal starts.
type Modes struct {
	parser parser

	switched    [len(trackedModes)]bool // away from how a terminal starts
	alternate   int                     // the mode by which the alternate screen was entered
	keypad      bool
	otherKeys   int // xterm's modifyOtherKeys
	cursorShape int
	asked       bool
	// Under kitty's protocol each of the two screens has a keyboard of its own.
	mainKeys, alternateKeys keyboard
}

type keyboard struct {
	base   int
	pushed []int
}

// Write takes the program's output.
func (m *Modes) Write(output []byte) {
	m.parser.scan(output, func([]byte) {}, func(s sequence) { m.apply(s.split()) })
}

// Alternate reports whether the alternate screen is showing.
func (m *Modes) Alternate() bool { return m.alternate != 0 }

// Asked reports whether the program has asked for the cursor's place, or for the terminal's status, kind or keyboard.
// Programs follow other queries with one of these, since not every terminal answers those.
func (m *Modes) Asked() bool { return m.asked }

func (m *Modes) apply(kind string, numbers []byte) {
	keys := &m.mainKeys
	if m.Alternate() {
		keys = &m.alternateKeys
	}
	switch kind {
	case "c":
		*m = Modes{parser: m.parser}
	case "=", ">":
		m.keypad = kind == "="
	case "[?h", "[?l":
		for _, mode := range parse(numbers) {
			m.set(mode, kind == "[?h")
		}
	case "[n", "[?n", "[c", "[>c", "[?u":
		m.asked = true
	case "[ q":
		m.cursorShape = parse(numbers)[0]
	case "[>m":
		if n := append(parse(numbers), 0); n[0] == 4 {
			m.otherKeys = n[1]
		}
	case "[>u":
		keys.pushed = append(keys.pushed[max(len(keys.pushed)+1-maxKeyboardDepth, 0):], parse(numbers)[0])
	case "[<u":
		keys.pushed = keys.pushed[:max(len(keys.pushed)-max(parse(numbers)[0], 1), 0)]
	case "[=u":
		n := append(parse(numbers), 0)
		keys.change(n[0], n[1])
	}
}

func (m *Modes) set(mode int, on bool) {
	if i := slices.Index(trackedModes[:], mode); i >= 0 {
		m.switched[i] = on != startsOn(mode)
	} else if mode == 47 || mode == 1047 || mode == 1049 {
		if !on {
			m.alternate, m.alternateKeys = 0, keyboard{}
		} else if !m.Alternate() {
			m.alternate = mode
		}
	}
}

func startsOn(mode int) bool { return mode == cursorVisible || mode == autoWrap }

func (k *keyboard) change(flags, how int) {
	const add, remove = 2, 3
	current := &k.base
	if len(k.pushed) > 0 {
		current = &k.pushed[len(k.pushed)-1]
	}
	switch how {
	case add:
		*current |= flags
	case remove:
		*current &^= flags
	default:
		*current = flags
	}
}

func (k *keyboard) undo(out []byte) []byte {
	if len(k.pushed) > 0 {
		out = fmt.Appendf(out, "\x1b[<%du", len(k.pushed))
	}
	if k.base != 0 {
		out = append(out, "\x1b[=0u"...)
	}
	return out
}

func (k *keyboard) redo(out []byte) []byte {
	if k.base != 0 {
		out = fmt.Appendf(out, "\x1b[=%du", k.base)
	}
	for _, flags := range k.pushed {
		out = fmt.Appendf(out, "\x1b[>%du", flags)
	}
	return out
}

func appendMode(out []byte, mode int, on bool) []byte {
	if on {
		return fmt.Appendf(out, "\x1b[?%dh", mode)
	}
	return fmt.Appendf(out, "\x1b[?%dl", mode)
}

// Undo returns the sequences that reset what is switched, and takes them as sent.
func (m *Modes) Undo() []byte {
	out := m.alternateKeys.undo(nil)
	if m.otherKeys != 0 {
		out = append(out, "\x1b[>4m"...)
	}
	if m.keypad {
		out = append(out, "\x1b>"...)
	}
	if m.cursorShape != 0 {
		out = append(out, "\x1b[0 q"...)
	}
	for i, mode := range trackedModes {
		if m.switched[i] {
			out = appendMode(out, mode, startsOn(mode))
		}
	}
	if m.Alternate() {
		out = appendMode(out, m.alternate, false)
	}
	if out = m.mainKeys.undo(out); out != nil {
		out = append(out, "\x1b[m"...)
	}
	*m = Modes{}
	return out
}

// redo appends the sequences that switch what holds for both screens.
func (m *Modes) redo(out []byte) []byte {
	if m.otherKeys != 0 {
		out = fmt.Appendf(out, "\x1b[>4;%dm", m.otherKeys)
	}
	if m.keypad {
		out = append(out, "\x1b="...)
	}
	if m.cursorShape != 0 {
		out = fmt.Appendf(out, "\x1b[%d q", m.cursorShape)
	}
	for i, mode := range trackedModes {
		// A frame that was never finished would keep the redraw from showing.
		if m.switched[i] && mode != synchronised {
			out = appendMode(out, mode, !startsOn(mode))
		}
	}
	return out
}
