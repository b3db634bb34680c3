package replay

import (
	"slices"
	"unicode"

	"golang.org/x/text/width"
)

// maxColumns is more than any window has.
const maxColumns = 2000

// A cursor is the part of a terminal's state that a program can save and restore.
type cursor struct {
	// column equals the number of columns when the next character wraps.
	row, column int
	// anchored is true if row is the terminal's own. Until the program names a row, the map assumes that it began on the
	// last, and is right only about the distances between rows.
	anchored bool
	pen      pen
}

// A blankMap follows a program's drawing just far enough to know which cells are blank. In doubt, a cell is not.
type blankMap struct {
	parser parser
	cursor
	saved *cursor

	cells   [][]cell
	columns int
	// top and bottom are the first and the last row that scroll.
	top, bottom int
	noWrap      bool
	// cleared is the colour of the whole screen, if it has been erased and not drawn on since.
	cleared cell
	// outdated is set once the terminal has switched screens.
	outdated bool
}

func newBlankMap(rows, columns int) *blankMap {
	rows, columns = min(max(rows, 1), maxRows), min(max(columns, 1), maxColumns)
	m := &blankMap{columns: columns, bottom: rows - 1}
	m.cursor = cursor{row: rows - 1, pen: pen{background: defaultBackground}}
	for range rows {
		m.cells = append(m.cells, make([]cell, columns))
	}
	return m
}

func (m *blankMap) write(output []byte) { m.parser.scan(output, m.writeText, m.writeSequence) }

func (m *blankMap) writeText(text []byte) {
	const tabWidth = 8
	for _, char := range string(text) {
		switch {
		case char == '\r':
			m.column = 0
		case char == '\n', char == '\v', char == '\f':
			m.lineFeed()
		case char == '\b':
			m.setColumn(m.column - 1)
		case char == '\t':
			m.setColumn((m.column/tabWidth + 1) * tabWidth)
		case unicode.IsControl(char):
		case char > unicode.MaxASCII && unicode.In(char, unicode.Mn, unicode.Me, unicode.Cf):
			// Terminals disagree on the width of combined characters, so the rest of the row is in doubt.
			fill(m.cells[m.row], inked)
		default:
			m.print(char)
		}
	}
}

// Width returns the number of columns that a character takes up, if it takes any.
func Width(char rune) int {
	if kind := width.LookupRune(char).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

func (m *blankMap) print(char rune) {
	size := min(Width(char), m.columns)
	if m.column+size > m.columns && m.noWrap {
		m.column = m.columns - size
	} else if m.column+size > m.columns {
		m.column = 0
		m.lineFeed()
	}
	c := inked
	if char == ' ' && m.pen.marks == 0 {
		c = m.pen.background
	}
	fill(m.cells[m.row][m.column:m.column+size], c)
	m.column += size
	m.cleared = inked
}

func (m *blankMap) writeSequence(whole sequence) {
	kind, parameters := whole.split()
	n := append(parseNumbers(parameters), 0)
	switch kind {
	case "[m":
		m.pen.apply(parameters)
	case "7", "[s":
		m.saved = new(m.cursor)
	case "8", "[u":
		m.restoreCursor()
	case "c":
		m.outdated = true
	case "[?h", "[?l":
		m.outdated = m.outdated || slices.ContainsFunc(n, switchesScreen)
		if slices.Contains(n, autoWrap) {
			m.noWrap = kind == "[?l"
		}
	case "[r":
		m.setMargins(n[0], n[1])
	default:
		m.move(kind, max(n[0], 1), max(n[1], 1))
		m.edit(kind, n[0])
	}
}

// move applies a sequence if it moves the cursor.
func (m *blankMap) move(kind string, first, second int) {
	switch kind {
	case "[A":
		m.moveDown(-first)
	case "[B", "[e":
		m.moveDown(first)
	case "[C", "[a":
		m.setColumn(m.column + first)
	case "[D":
		m.setColumn(min(m.column, m.columns-1) - first)
	case "[E":
		m.moveDown(first)
		m.column = 0
	case "[F":
		m.moveDown(-first)
		m.column = 0
	case "[G", "[`":
		m.setColumn(first - 1)
	case "[H", "[f":
		m.setRow(first - 1)
		m.setColumn(second - 1)
	case "[d":
		m.setRow(first - 1)
	case "D":
		m.lineFeed()
	case "E":
		m.lineFeed()
		m.column = 0
	case "M":
		if m.row == m.top {
			m.scroll(m.top, -1)
		}
		m.moveDown(-1)
	}
}

// edit applies a sequence if it erases or shifts cells.
func (m *blankMap) edit(kind string, n int) {
	count := max(n, 1)
	row := m.cells[m.row]
	switch kind {
	case "[J":
		m.eraseScreen(n)
	case "[K":
		m.eraseLine(n)
	case "[X":
		fill(row[m.column:min(m.column+count, m.columns)], m.pen.background)
	case "[@", "[P", "[b", "[I", "[Z":
		fill(row, inked)
	case "[S":
		m.scroll(m.top, count)
	case "[T":
		m.scroll(m.top, -count)
	case "[M":
		m.scroll(m.row, count)
	case "[L":
		m.scroll(m.row, -count)
	}
}

// These parameters say which part of a line or of the screen to erase.
const toEnd, fromStart, entirely = 0, 1, 2

func (m *blankMap) eraseLine(part int) {
	row := m.cells[m.row]
	switch part {
	case toEnd:
		fill(row[m.column:], m.pen.background)
	case fromStart:
		fill(row[:m.column], m.pen.background)
	case entirely:
		fill(row, m.pen.background)
	}
}

func (m *blankMap) eraseScreen(part int) {
	m.eraseLine(part)
	if part == toEnd || part == entirely {
		fillRows(m.cells[m.row+1:], m.pen.background)
	}
	// Without an anchor, the terminal may not have as many rows above the cursor as the map.
	if m.anchored && (part == fromStart || part == entirely) {
		fillRows(m.cells[:m.row], m.pen.background)
	}
	if part == entirely {
		m.cleared = m.pen.background
	}
}

func (m *blankMap) setColumn(column int) { m.column = min(max(column, 0), m.columns-1) }

// setRow moves to a row of the terminal. The first time, that shows that the map's rows were not the terminal's.
func (m *blankMap) setRow(row int) {
	if !m.anchored {
		fillRows(m.cells, m.cleared)
	}
	m.row, m.anchored = min(row, len(m.cells)-1), true
}

// moveDown moves by a number of rows, and stops at a margin or at the edge.
func (m *blankMap) moveDown(count int) {
	first, last := 0, len(m.cells)-1
	if m.row >= m.top {
		first = m.top
	}
	if m.row <= m.bottom {
		last = m.bottom
	}
	m.row = min(max(m.row+count, first), last)
	m.setColumn(m.column)
}

func (m *blankMap) lineFeed() {
	if m.row == m.bottom {
		m.scroll(m.top, 1)
	} else {
		m.row = min(m.row+1, len(m.cells)-1)
	}
}

// scroll moves the rows from first to the bottom margin up by count, or down if that is negative.
func (m *blankMap) scroll(first, count int) {
	if first < m.top || first > m.bottom {
		return
	}
	rows := m.cells[first : m.bottom+1]
	cut := min(count, len(rows))
	leaving := rows[:max(cut, 0)]
	if count < 0 {
		cut = max(len(rows)+count, 0)
		leaving = rows[cut:]
	}
	fillRows(leaving, m.pen.background)
	copy(rows, slices.Concat(rows[cut:], rows[:cut]))
}

func (m *blankMap) setMargins(top, bottom int) {
	if bottom == 0 || bottom > len(m.cells) {
		bottom = len(m.cells)
	}
	top = max(top, 1)
	if top < bottom {
		m.top, m.bottom = top-1, bottom-1
		m.setRow(0)
		m.column = 0
	}
}

func (m *blankMap) restoreCursor() {
	if m.saved == nil || m.saved.anchored != m.anchored {
		fillRows(m.cells, inked)
	}
	if m.saved == nil {
		m.row, m.anchored = len(m.cells)-1, false
		return
	}
	m.cursor, m.saved = *m.saved, nil
}

func fill(cells []cell, c cell) {
	for i := range cells {
		cells[i] = c
	}
}

func fillRows(rows [][]cell, c cell) {
	for _, row := range rows {
		fill(row, c)
	}
}
