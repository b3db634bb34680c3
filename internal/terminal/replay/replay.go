// Package replay records what a program has drawn and which modes it has set, so that a terminal that attaches later
// can show the same screen.
//
// It is not a terminal emulator. It keeps the latest output that only draws, and sends that to the new terminal again.
// When that cannot give the whole picture, the program must be made to redraw: see [Screen.Exact]. The same recording
// lets paddock draw over a program without harm: see [Screen.Cover] and [Notice].
//
// Start reading at [Screen].
package replay

import (
	"bytes"
	"slices"
	"unicode"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

const (
	// maxReplay limits the output that is kept for each of the two screens. At the limit, the older half is dropped.
	maxReplay = 512 << 10
	// maxRows is more than any window has.
	maxRows = 1000
)

// A Screen records the output to one terminal. That output is hostile. A Screen is not safe for concurrent use.
type Screen struct {
	size            protocol.Size
	modes           Modes
	main, alternate recording
	// margins holds the parameters that set the scrolling region, and inserting is true in insert mode.
	margins   string
	inserting bool
}

// A recording is the output that drew one screen.
type recording struct {
	output []byte
	// truncated is true if the start of the output was dropped, and resized if some of it was written for another
	// window size.
	truncated, resized bool
	// sinceResize is the offset of the output that was written for the present size.
	sinceResize int
}

// New returns an empty screen.
func New(size protocol.Size) *Screen { return &Screen{size: size} }

// active returns the recording of the screen that is showing.
func (s *Screen) active() *recording {
	if s.modes.Alternate() {
		return &s.alternate
	}
	return &s.main
}

// Write records the program's output.
func (s *Screen) Write(output []byte) { s.modes.parser.scan(output, s.recordText, s.recordSequence) }

// recordText records text, without the control characters that do not draw, such as the bell.
func (s *Screen) recordText(text []byte) {
	const firstDrawing, lastDrawing = '\b', 0x0f // These move the cursor, or shift the character set.
	r, start := s.active(), 0
	for i, b := range text {
		if b < firstDrawing || (b > lastDrawing && b < ' ') {
			r.add(text[start:i])
			start = i + 1
		}
	}
	r.add(text[start:])
}

// recordSequence applies a sequence to the modes, and records it if it affects only the picture.
func (s *Screen) recordSequence(whole sequence) {
	kind, numbers := whole.split()
	wrapped := s.modes.wraps()
	s.modes.apply(kind, numbers)
	s.noteDrawingState(kind, numbers)
	if !s.modes.Alternate() {
		s.alternate = recording{}
	}
	switch {
	case kind == "c":
		s.main = recording{}
	case s.modes.wraps() != wrapped:
		s.active().add(appendMode(nil, autoWrap, !wrapped))
	case onlyDraws(kind, numbers):
		s.active().add(whole)
	}
}

func (m *Modes) wraps() bool { return !m.changed[slices.Index(trackedModes[:], autoWrap)] }

func (m *Modes) showsCursor() bool { return !m.changed[slices.Index(trackedModes[:], cursorVisible)] }

// onlyDraws reports whether a sequence changes the picture, the cursor or the text attributes, and does nothing else.
func onlyDraws(kind string, numbers []byte) bool {
	switch kind {
	case "7", "8", "D", "E", "M", "(0", "(B", ")0", ")B",
		"[@", "[A", "[B", "[C", "[D", "[E", "[F", "[G", "[H", "[I", "[K", "[L", "[M", "[P", "[S", "[T", "[X", "[Z",
		"[`", "[a", "[b", "[d", "[e", "[f", "[m", "[r", "[s", "[u":
		return true
	case "[J":
		const scrollback = 3 // This would erase the user's own scrollback in the new terminal.
		return parseNumbers(numbers)[0] < scrollback
	case "[h", "[l":
		const insert = "4"
		return string(numbers) == insert
	}
	return false
}

// add appends output, and drops the oldest output if the recording would exceed maxReplay.
func (r *recording) add(output []byte) {
	if len(r.output)+len(output) <= maxReplay {
		r.output = append(r.output, output...)
		return
	}
	const keep = maxReplay / 2
	output = output[max(len(output)-keep, 0):]
	kept := r.output[max(len(r.output)+len(output)-keep, 0):]
	kept = kept[max(bytes.IndexAny(kept, "\x1b\r\n"), 0):] // The recording must not start in the middle of a sequence.
	r.sinceResize = max(r.sinceResize-(len(r.output)-len(kept)), 0)
	r.output = append(append(r.output[:0], kept...), output...)
	r.truncated = true
}

// Resize records the terminal's size, and reports whether it has another number of rows or columns than before.
func (s *Screen) Resize(size protocol.Size) (changed bool) {
	changed = size.Rows != s.size.Rows || size.Cols != s.size.Cols
	if changed {
		s.main.resized, s.alternate.resized = true, s.modes.Alternate()
		s.main.sinceResize, s.alternate.sinceResize = len(s.main.output), len(s.alternate.output)
		s.margins = ""
	}
	s.size = size
	return changed
}

// Modes returns the modes that the program has set.
func (s *Screen) Modes() *Modes { return &s.modes }

// Exact reports whether Redraw gives a terminal of this size exactly what the program has drawn.
func (s *Screen) Exact(size protocol.Size) bool {
	r := s.active()
	return !r.truncated && !r.resized && size.Rows == s.size.Rows && size.Cols == s.size.Cols
}

// Redraw returns the output that brings a fresh terminal to the present state.
func (s *Screen) Redraw() []byte {
	// The newlines scroll what the terminal shows into its scrollback, so that erasing the screen loses nothing.
	out := append(bytes.Repeat([]byte("\n"), min(int(s.size.Rows), maxRows)), "\x1b[H\x1b[J"...)
	out = s.modes.mainKeys.appendRestore(s.main.appendOutput(out))
	if s.modes.Alternate() {
		out = append(appendMode(out, s.modes.alternateMode, true), "\x1b[H\x1b[J"...)
		out = s.modes.alternateKeys.appendRestore(s.alternate.appendOutput(out))
	}
	// An unfinished sequence is sent too, because the program's next output will complete it.
	return append(s.modes.appendRestore(appendMode(out, autoWrap, true)), s.modes.parser.pending...)
}

// appendOutput appends the recording to out, in a form that is safe to send.
func (r *recording) appendOutput(out []byte) []byte {
	// Some terminals treat C1 control characters, and bytes that are not UTF-8, as the start of a sequence. bytes.Map
	// drops the former and replaces the latter.
	out = append(out, bytes.Map(func(c rune) rune {
		if c > '~' && unicode.IsControl(c) {
			return -1
		}
		return c
	}, r.output)...)
	if r.resized { // A resize resets the scrolling region, so the replay must too.
		out = append(out, "\x1b7\x1b[r\x1b8"...)
	}
	return out
}
