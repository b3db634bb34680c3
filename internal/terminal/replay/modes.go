package replay

import (
	"fmt"
	"slices"
)

const (
	// maxKeyboardDepth limits the stack of kitty keyboard flags. It is more than any terminal keeps.
	maxKeyboardDepth = 64

	// These are numbers of DEC private modes.
	autoWrap      = 7
	cursorVisible = 25
	synchronised  = 2026
)

// trackedModes lists the private modes that make a shell unusable if a program dies without resetting them: cursor
// keys, wrapping, cursor visibility, mouse and focus reports, bracketed paste, synchronised output, and theme and size
// reports.
var trackedModes = [...]int{1, autoWrap, cursorVisible, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, synchronised, 2031, 2048}

// Modes tracks the terminal modes that a program's output sets. The zero value is a terminal's initial state.
type Modes struct {
	parser parser

	changed       [len(trackedModes)]bool // true for each mode that differs from its default
	alternateMode int                     // the mode by which the alternate screen was entered
	keypad        bool
	otherKeys     int // xterm's modifyOtherKeys
	cursorShape   int
	queried       bool
	// In kitty's keyboard protocol, the main and the alternate screen have separate flags.
	mainKeys, alternateKeys keyboard
}

// A keyboard holds the flags of kitty's keyboard protocol: a base value, and a stack of values on top of it.
type keyboard struct {
	base   int
	pushed []int
}

// Write updates the modes from the program's output.
func (m *Modes) Write(output []byte) {
	m.parser.scan(output, func([]byte) {}, func(s sequence) { m.apply(s.split()) })
}

// Alternate reports whether the alternate screen is showing.
func (m *Modes) Alternate() bool { return m.alternateMode != 0 }

// Queried reports whether the program has asked for the cursor position, or for the terminal's status, type or keyboard
// flags. Programs follow any other query with one of these, because not every terminal answers the others.
func (m *Modes) Queried() bool { return m.queried }

// apply updates the modes for one sequence, as sequence.split returns it.
func (m *Modes) apply(kind string, numbers []byte) {
	keys := &m.mainKeys
	if m.Alternate() {
		keys = &m.alternateKeys
	}
	switch kind {
	case "c": // full reset
		*m = Modes{parser: m.parser}
	case "=", ">": // application keypad on or off
		m.keypad = kind == "="
	case "[?h", "[?l": // set or reset private modes
		for _, mode := range parseNumbers(numbers) {
			m.set(mode, kind == "[?h")
		}
	case "[n", "[?n", "[c", "[>c", "[?u":
		m.queried = true
	case "[ q":
		m.cursorShape = parseNumbers(numbers)[0]
	case "[>m":
		if n := append(parseNumbers(numbers), 0); n[0] == 4 {
			m.otherKeys = n[1]
		}
	case "[>u": // push keyboard flags
		keys.pushed = append(keys.pushed[max(len(keys.pushed)+1-maxKeyboardDepth, 0):], parseNumbers(numbers)[0])
	case "[<u": // pop keyboard flags
		keys.pushed = keys.pushed[:max(len(keys.pushed)-max(parseNumbers(numbers)[0], 1), 0)]
	case "[=u": // change the current keyboard flags
		n := append(parseNumbers(numbers), 0)
		keys.change(n[0], n[1])
	}
}

// set records that a private mode was turned on or off.
func (m *Modes) set(mode int, on bool) {
	if i := slices.Index(trackedModes[:], mode); i >= 0 {
		m.changed[i] = on != defaultsOn(mode)
		return
	}
	if !switchesScreen(mode) {
		return
	}
	if !on {
		m.alternateMode = 0
		m.alternateKeys = keyboard{}
	} else if !m.Alternate() {
		m.alternateMode = mode
	}
}

func switchesScreen(mode int) bool { return mode == 47 || mode == 1047 || mode == 1049 }

func defaultsOn(mode int) bool { return mode == cursorVisible || mode == autoWrap }

// change adds, removes or replaces the current flags, as how says.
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

// appendReset appends the sequences that take a terminal from k back to the default flags.
func (k *keyboard) appendReset(out []byte) []byte {
	if len(k.pushed) > 0 {
		out = fmt.Appendf(out, "\x1b[<%du", len(k.pushed))
	}
	if k.base != 0 {
		out = append(out, "\x1b[=0u"...)
	}
	return out
}

// appendRestore appends the sequences that take a terminal from the default flags to k.
func (k *keyboard) appendRestore(out []byte) []byte {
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

// Undo returns the sequences that reset every changed mode. It assumes that the caller sends them, and resets m.
func (m *Modes) Undo() []byte {
	out := m.alternateKeys.appendReset(nil)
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
		if m.changed[i] {
			out = appendMode(out, mode, defaultsOn(mode))
		}
	}
	if m.Alternate() {
		out = appendMode(out, m.alternateMode, false)
	}
	out = m.mainKeys.appendReset(out)
	if out != nil {
		out = append(out, "\x1b[m"...)
	}
	*m = Modes{}
	return out
}

// appendRestore appends the sequences that set the modes which apply to both screens.
func (m *Modes) appendRestore(out []byte) []byte {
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
		// Restoring synchronised output would start a frame that never ends, and keep the redraw from showing.
		if m.changed[i] && mode != synchronised {
			out = appendMode(out, mode, !defaultsOn(mode))
		}
	}
	return out
}
