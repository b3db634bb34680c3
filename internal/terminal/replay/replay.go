// Package replay remembers what a program has drawn and switched, for a terminal that comes later.
//
// It emulates no terminal. It keeps the latest output that only draws, and the new terminal draws that again.
// Where that cannot give the whole picture, the program must be made to draw itself: see [Screen.Exact].
package replay

import (
	"bytes"
	"slices"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

const (
	// maxReplay is the most that is kept of each of the two screens. Beyond it the older half goes.
	maxReplay = 512 << 10
	// maxRows is more than any window has.
	maxRows = 1000
)

// Screen follows one terminal's output, which is hostile. It is not safe for concurrent use.
type Screen struct {
	size            protocol.Size
	modes           Modes
	main, alternate replay
}

// A replay is the output that drew one screen.
type replay struct {
	output []byte
	// cut says that its beginning is gone, and resized that some of it was for another size.
	cut, resized bool
}

// New returns an empty screen.
func New(size protocol.Size) *Screen { return &Screen{size: size} }

func (s *Screen) showing() *replay {
	if s.modes.Alternate() {
		return &s.alternate
	}
	return &s.main
}

// Write takes the program's output.
func (s *Screen) Write(output []byte) { s.modes.parser.scan(output, s.text, s.control) }

func (s *Screen) text(text []byte) {
	const firstDrawing, lastDrawing = '\b', 0x0f // the cursor's moves, and the shifts of the character set
	r, start := s.showing(), 0
	for i, b := range text {
		if b < firstDrawing || b > lastDrawing && b < ' ' {
			r.add(text[start:i])
			start = i + 1
		}
	}
	r.add(text[start:])
}

func (s *Screen) control(whole sequence) {
	kind, numbers := whole.split()
	wrapped := s.modes.wraps()
	if s.modes.apply(kind, numbers); !s.modes.Alternate() {
		s.alternate = replay{}
	}
	switch {
	case kind == "c":
		s.main = replay{}
	case s.modes.wraps() != wrapped:
		s.showing().add(appendMode(nil, autoWrap, !wrapped))
	case draws(kind, numbers):
		s.showing().add(whole)
	}
}

func (m *Modes) wraps() bool { return !m.switched[slices.Index(trackedModes[:], autoWrap)] }

// draws reports whether a sequence changes the picture, the cursor or the pen, and does nothing else.
func draws(kind string, numbers []byte) bool {
	switch kind {
	case "7", "8", "D", "E", "M", "(0", "(B", ")0", ")B",
		"[@", "[A", "[B", "[C", "[D", "[E", "[F", "[G", "[H", "[I", "[K", "[L", "[M", "[P", "[S", "[T", "[X", "[Z",
		"[`", "[a", "[b", "[d", "[e", "[f", "[m", "[r", "[s", "[u":
		return true
	case "[J":
		const scrollback = 3 // the new terminal's is the user's own
		return parse(numbers)[0] < scrollback
	case "[h", "[l":
		const insert = "4"
		return string(numbers) == insert
	}
	return false
}

func (r *replay) add(output []byte) {
	if len(r.output)+len(output) <= maxReplay {
		r.output = append(r.output, output...)
		return
	}
	const keep = maxReplay / 2
	output = output[max(len(output)-keep, 0):]
	kept := r.output[max(len(r.output)+len(output)-keep, 0):]
	kept = kept[max(bytes.IndexAny(kept, "\x1b\r\n"), 0):] // not in the middle of a sequence
	r.output, r.cut = append(append(r.output[:0], kept...), output...), true
}

// Resize follows the terminal's size.
func (s *Screen) Resize(size protocol.Size) {
	if size.Rows != s.size.Rows || size.Cols != s.size.Cols {
		s.main.resized, s.alternate.resized = true, s.modes.Alternate()
	}
	s.size = size
}

// Exact reports whether Redraw gives a terminal of this size just what the program has drawn.
func (s *Screen) Exact(size protocol.Size) bool {
	r := s.showing()
	return !r.cut && !r.resized && size.Rows == s.size.Rows && size.Cols == s.size.Cols
}

// Redraw returns the output that brings a fresh terminal to the present state.
func (s *Screen) Redraw() []byte {
	// What the terminal shows goes to its scrollback, where erasing would lose it.
	out := append(bytes.Repeat([]byte("\n"), min(int(s.size.Rows), maxRows)), "\x1b[H\x1b[J"...)
	out = s.modes.mainKeys.redo(s.main.redo(out))
	if s.modes.Alternate() {
		out = append(appendMode(out, s.modes.alternate, true), "\x1b[H\x1b[J"...)
		out = s.modes.alternateKeys.redo(s.alternate.redo(out))
	}
	// The rest of an unfinished sequence is on its way.
	return append(s.modes.redo(appendMode(out, autoWrap, true)), s.modes.parser.pending...)
}

func (r *replay) redo(out []byte) []byte {
	// Some terminals take these characters, and bytes that are no UTF-8, for the start of a sequence.
	out = append(out, bytes.Map(func(c rune) rune {
		if c > '~' && unicode.IsControl(c) {
			return -1
		}
		return c
	}, r.output)...)
	if r.resized { // which ends a scrolling region
		out = append(out, "\x1b7\x1b[r\x1b8"...)
	}
	return out
}
