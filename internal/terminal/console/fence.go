package console

import (
	"fmt"
	"math/rand/v2"
	"sync"
)

// fenceQueries is enough for the answers not to be guessed, even in a window of a few cells.
const fenceQueries = 16

// A fence separates the terminal's replies to the command from what the user types into the menu. A terminal answers in
// order, so once it has answered paddock's own queries, it has answered all that came before.
//
// The command could ask for any fixed answer in advance. So the fence moves the cursor to random places, and asks where
// it is, which every terminal can answer.
type fence struct {
	mu sync.Mutex
	// answers are the reports that are due, of which matched have arrived in a row.
	answers []string
	matched int
}

// raise returns the queries of a new fence.
func (f *fence) raise(rows, columns int) (queries []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answers, f.matched = nil, 0
	for range fenceQueries {
		row, column := 1+rand.IntN(rows), 1+rand.IntN(columns)
		queries = fmt.Appendf(queries, "\x1b[%d;%dH\x1b[6n", row, column)
		f.answers = append(f.answers, fmt.Sprintf("\x1b[%d;%dR", row, column))
	}
	return queries
}

// match reports whether a report of the cursor's position is the next answer, and whether it is the last.
func (f *fence) match(report []byte) (ours, passed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answers == nil {
		return false, false
	}
	if string(report) != f.answers[f.matched] {
		f.matched = 0
	}
	if string(report) != f.answers[f.matched] {
		return false, false
	}
	f.matched++
	if f.matched == len(f.answers) {
		f.answers = nil
	}
	return true, f.answers == nil
}
