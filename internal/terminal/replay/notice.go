package replay

import (
	"fmt"
	"slices"
)

// A Notice is a short text that is shown over a running program. It goes only where the screen is known to be blank, so
// erasing it restores the picture exactly. It must be erased before each write of the program's output, and can be drawn
// again afterwards. Once the terminal has been resized, only [Notice.EraseAfterResize] is of use.
type Notice struct {
	screen *Screen
	texts  []string
	blanks *blankMap
	// eraser is the output that removes the notice, if it is showing.
	eraser []byte
	// trails is set if the notice is after the cursor, and the program has drawn nothing below the cursor's row.
	trails bool
}

// NewNotice returns a notice that shows the first of texts for which there is room. They must be printable ASCII.
func (s *Screen) NewNotice(texts ...string) *Notice {
	return &Notice{screen: s, texts: texts, blanks: s.mapBlanks()}
}

// mapBlanks works out the blank cells from the recording. Doing that only for a notice keeps ordinary output cheap.
func (s *Screen) mapBlanks() *blankMap {
	r := s.active()
	m := newBlankMap(int(s.size.Rows), int(s.size.Cols))
	if s.modes.Alternate() && !r.truncated && !r.resized {
		m.cleared = defaultBackground
	}
	m.write(r.output[r.sinceResize:])
	return m
}

// Follow tells the notice of output that has just been written to its Screen.
func (n *Notice) Follow(output []byte) {
	n.blanks.write(output)
	if n.blanks.outdated {
		n.blanks = n.screen.mapBlanks()
	}
}

// Draw returns the output that shows the notice. It returns nothing if that cannot be done without harm just now.
func (n *Notice) Draw() []byte {
	m := n.blanks
	// The terminal has one place for a saved cursor, and restoring from it may forget that the next character wraps.
	if m.saved != nil || m.column == m.columns || n.screen.inserting {
		return nil
	}
	onLastLine := !n.screen.modes.Alternate() && !slices.ContainsFunc(m.cells[m.row+1:], isDrawnOn)
	// A shell does not redraw its earlier lines after a resize, so a notice among them would stay.
	mustTrail := onLastLine && n.screen.modes.showsCursor()
	for _, text := range n.texts {
		row, column, found := m.findRoom(len(text))
		n.trails = onLastLine && (row > m.row || row == m.row && column > m.column)
		if !found || mustTrail && !n.trails {
			continue
		}
		begin := "\x1b7\x1b[m\x1b(B\x0f" + m.moveTo(row, column)
		n.eraser = []byte(begin + eraseCells(m.cells[row], column, len(text)) + "\x1b8")
		return []byte(begin + "\x1b[7m" + text + "\x1b[m\x1b8")
	}
	return nil
}

// Erase returns the output that removes the notice, if it is showing.
func (n *Notice) Erase() []byte {
	eraser := n.eraser
	n.eraser = nil
	return eraser
}

// EraseAfterResize is like Erase, for a terminal that has moved its text since. Only a notice after the cursor can still
// be found. Any other is over a program that lays out its screen, and so draws it again.
func (n *Notice) EraseAfterResize() []byte {
	if n.Erase() == nil || !n.trails {
		return nil
	}
	return []byte("\x1b7\x1b[m\x1b[J\x1b8")
}

func isDrawnOn(row []cell) bool {
	return slices.ContainsFunc(row, func(c cell) bool { return c != defaultBackground })
}

// findRoom finds the lowest, and then rightmost, run of blank cells of one colour that holds a text of the given length.
// It leaves a cell free on both sides, and keeps away from the cursor.
func (m *blankMap) findRoom(length int) (row, column int, found bool) {
	for row, cells := range slices.Backward(m.cells) {
		run := 0
		for column, c := range slices.Backward(cells) {
			switch {
			case c == inked, row == m.row && column == m.column:
				run = 0
			case run > 0 && c == cells[column+1]:
				run++
			default:
				run = 1
			}
			if run == length+2 {
				return row, column + 1, true
			}
		}
	}
	return 0, 0, false
}

// moveTo returns the sequences that move the terminal's cursor to a cell of the map.
func (m *blankMap) moveTo(row, column int) string {
	switch {
	case m.anchored:
		return fmt.Sprintf("\x1b[%d;%dH", row+1, column+1)
	case row < m.row:
		return fmt.Sprintf("\x1b[%dA\x1b[%dG", m.row-row, column+1)
	case row > m.row:
		return fmt.Sprintf("\x1b[%dB\x1b[%dG", row-m.row, column+1)
	}
	return fmt.Sprintf("\x1b[%dG", column+1)
}

// eraseCells returns the output that makes cells of a row blank again, with the cursor on the first of them.
func eraseCells(row []cell, column, count int) string {
	switch {
	case row[column] != defaultBackground:
		return fmt.Sprintf("\x1b[%sm%*s\x1b[m", row[column].attribute(), count, "")
	case !isDrawnOn(row):
		return "\x1b[2K" // This leaves no spaces at the end of a line that is copied later.
	}
	return fmt.Sprintf("\x1b[%dX", count)
}
