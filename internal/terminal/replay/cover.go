package replay

import (
	"bytes"
	"fmt"
)

const (
	// plainDrawing undoes whatever could displace or disguise text: attributes, margins, origin mode, insert mode, another
	// character set, and an open link. It moves the cursor.
	plainDrawing = "\x1b[m\x1b[?69l\x1b[r\x1b[?6l\x1b[4l\x1b(B\x0f\x1b]8;;\x1b\\"
	clearScreen  = "\x1b[H\x1b[2J"

	bracketedPaste, highlightTracking, alternateScreen = 2004, 1001, 1049
)

// Cover returns the output that takes the terminal over for paddock's own drawing, with no cursor and no wrapping. Until
// [Screen.Uncover], the program's output must go neither to the terminal nor to s.
func (s *Screen) Cover() (out []byte) {
	for i, mode := range trackedModes {
		if s.modes.changed[i] {
			out = appendMode(out, mode, defaultsOn(mode))
		}
	}
	if !s.modes.Alternate() {
		// The terminal itself then keeps the main screen, with all that was there before the program.
		out = appendMode(out, alternateScreen, true)
	}
	out = appendMode(out, highlightTracking, false)
	out = appendMode(out, bracketedPaste, true)
	return appendMode(out, cursorVisible, false)
}

// Backdrop returns the output that clears a covered terminal, and draws a faint copy of the program's screen on it. The
// copy has no colours, so that it cannot pass for what paddock draws on top.
func (s *Screen) Backdrop() []byte {
	out := append(appendMode(nil, autoWrap, true), plainDrawing+clearScreen+"\x1b[2m"...)
	var p parser
	p.scan(s.active().appendOutput(nil), func(text []byte) { out = append(out, text...) }, func(whole sequence) {
		if !bytes.HasSuffix(whole, []byte("m")) {
			out = append(out, whole...)
		}
	})
	return appendMode(append(out, plainDrawing...), autoWrap, false)
}

// Uncover returns the output that gives the terminal back to the program. If exact is false, the picture may be
// incomplete, and the program must be made to redraw.
func (s *Screen) Uncover() (out []byte, exact bool) {
	out = appendMode([]byte(plainDrawing), autoWrap, true)
	if s.modes.Alternate() {
		out = s.alternate.appendOutput(append(out, clearScreen...))
	} else {
		// Leaving the alternate screen restores the cursor and the attributes, but not these.
		out = fmt.Appendf(out, "\x1b[%sr", s.margins)
		if s.inserting {
			out = append(out, "\x1b[4h"...)
		}
		out = appendMode(out, alternateScreen, false)
	}
	for _, mode := range []int{autoWrap, cursorVisible, bracketedPaste} {
		out = appendMode(out, mode, defaultsOn(mode))
	}
	return s.modes.appendRestore(out), !s.modes.Alternate() || s.Exact(s.size)
}

// noteDrawingState keeps track of the margins and the insert mode.
func (s *Screen) noteDrawingState(kind string, numbers []byte) {
	switch {
	case kind == "c", kind == "[!p":
		s.margins, s.inserting = "", false
	case kind == "[r":
		s.margins = string(numbers)
	case (kind == "[h" || kind == "[l") && string(numbers) == "4":
		s.inserting = kind == "[h"
	}
}
