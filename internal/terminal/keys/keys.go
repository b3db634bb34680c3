// Package keys tells the user's key presses from everything else that a terminal sends: pasted text, mouse movements,
// and replies to a program's queries. A program can provoke replies at will, so none of them may pass for a key.
//
// Start reading at [Scanner].
package keys

import (
	"bytes"
	"time"
	"unicode/utf8"
)

const (
	escape = 0x1b
	bell   = 0x07
	// maxSequence is longer than any key's sequence.
	maxSequence = 64
	// A terminal sends a sequence without a pause. So after sequenceTimeout, what looked like the start of one was a key
	// such as Escape. A paste may pause for longer.
	sequenceTimeout, pasteTimeout = 500 * time.Millisecond, 5 * time.Second
	// A program can fill the input buffer with replies, and then keep the terminal busy while half of one is sent. So no
	// pause ends a sequence after floodSize bytes that came with no gap of floodGap. No system's buffer is smaller.
	floodSize, floodGap = 1000, 50 * time.Millisecond

	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
)

// A Kind says where a piece of input comes from.
type Kind int

// These are the kinds of Event.
const (
	Other    Kind = iota // a reply, a mouse movement, a key's release, or a part of a sequence
	Press                // a key that the user has pressed
	Click                // the release of a mouse button
	Pasted               // a part of a bracketed paste
	Position             // a report of the cursor's position
)

// A Key is the character of a key that is pressed alone, or one of the names below. It is empty for any other key.
type Key string

// These are the named keys.
const (
	Menu      Key = "Ctrl-^"
	Detach    Key = `Ctrl-\`
	Paste     Key = "Ctrl-V"
	Interrupt Key = "Ctrl-C"
	Up        Key = "Up"
	Down      Key = "Down"
	// Escape may also be the first byte of a reply that has arrived in two pieces.
	Escape Key = "Escape"
)

// An Event is one piece of input. Together, the Raw bytes of all events are the input, unchanged.
type Event struct {
	Kind Kind
	Key  Key
	Raw  []byte
}

type state int

const (
	ground state = iota
	afterEscape
	inSequence // after ESC [
	inShortSequence
	inString
	inMouseReport
	inPaste
)

// A Scanner splits a terminal's input into events, however the input is chunked. The zero value is ready to use.
type Scanner struct {
	state state
	// sequence holds the start of the current sequence.
	sequence []byte
	// count is how many characters of a mouse report, or how many bytes of pasteEnd, have been seen.
	count int
	// burst counts the bytes since the last gap in the input.
	burst int
	// raw holds the bytes that are not in an event yet.
	raw    []byte
	events []Event
}

// Scan returns the events in the next chunk of input. idle is how long the terminal had nothing to read before it.
func (s *Scanner) Scan(input []byte, idle time.Duration) []Event {
	s.events = nil
	if s.endsAfter(idle) {
		s.finish(Other, "")
	}
	if idle > floodGap && s.state == ground {
		s.burst = 0
	}
	s.burst += len(input)
	for _, b := range input {
		s.scanByte(b)
	}
	switch {
	case s.state == afterEscape && len(s.raw) == 1:
		s.emit(Press, Escape)
	case s.state == inPaste:
		s.emit(Pasted, "")
	case s.state == inSequence && len(s.sequence) > len("\x1b[") && len(s.sequence) < maxSequence:
		// No key ends here, so the rest is on its way.
	default:
		s.emit(Other, "")
	}
	return s.events
}

// endsAfter reports whether a pause ends the sequence or the paste that is under way.
func (s *Scanner) endsAfter(pause time.Duration) bool {
	if s.state == inPaste {
		return pause > pasteTimeout
	}
	return pause > sequenceTimeout && s.burst < floodSize
}

func (s *Scanner) emit(kind Kind, key Key) {
	if len(s.raw) > 0 {
		s.events = append(s.events, Event{kind, key, s.raw})
		s.raw = nil
	}
}

func (s *Scanner) finish(kind Kind, key Key) {
	s.emit(kind, key)
	s.state = ground
}

func (s *Scanner) scanByte(b byte) {
	if s.state == inPaste {
		s.scanPasted(b)
		return
	}
	if s.state == inMouseReport && s.scanMouseReport(b) {
		return
	}
	endsString := s.state == inString && b == bell
	if b < ' ' && !endsString {
		// No sequence holds a control character.
		s.finish(Other, "")
	}
	s.raw = append(s.raw, b)
	switch s.state {
	case ground:
		if b == escape {
			s.state = afterEscape
		} else {
			s.finish(Press, keyOfByte(b))
		}
	case afterEscape:
		s.startSequence(b)
	case inSequence:
		s.continueSequence(b)
	case inShortSequence:
		if s.sequence[1] == 'O' {
			s.finish(Press, arrow(b))
		} else {
			s.finish(Other, "")
		}
	case inString:
		if endsString && s.sequence[1] == ']' {
			s.finish(Other, "")
		}
	}
}

// startSequence handles the byte after an ESC.
func (s *Scanner) startSequence(b byte) {
	s.sequence = append(s.sequence[:0], escape, b)
	switch b {
	case '[':
		s.state = inSequence
	case 'O', '/': // These start a cursor key, and the reply of a VT52.
		s.state = inShortSequence
	case ']', 'P', '_':
		s.state = inString
	case '\\': // This ends a string.
		s.finish(Other, "")
	default: // This is a key with Alt.
		s.finish(Press, "")
	}
}

// continueSequence handles a byte after ESC [.
func (s *Scanner) continueSequence(b byte) {
	if len(s.sequence) < maxSequence {
		s.sequence = append(s.sequence, b)
	}
	switch {
	case b < '@':
	case len(s.sequence) == maxSequence:
		s.finish(Other, "")
	case bytes.Equal(s.sequence, []byte(pasteStart)):
		s.state, s.count = inPaste, 0
	case bytes.Equal(s.sequence, []byte("\x1b[M")):
		s.state, s.count = inMouseReport, 0
	default:
		s.finish(decode(string(s.sequence[2:len(s.sequence)-1]), b))
	}
}

// scanMouseReport reports whether b belongs to the three characters of an old-style mouse report. They can be any
// letters, even in UTF-8, and are control characters if the window is too large for them.
func (s *Scanner) scanMouseReport(b byte) bool {
	if utf8.RuneStart(b) {
		s.count++
	}
	if s.count > 3 || b == escape {
		s.finish(Other, "")
		return false
	}
	s.raw = append(s.raw, b)
	return true
}

func (s *Scanner) scanPasted(b byte) {
	s.raw = append(s.raw, b)
	if b != pasteEnd[s.count] {
		s.count = 0
	}
	if b == pasteEnd[s.count] {
		s.count++
	}
	if s.count == len(pasteEnd) {
		s.finish(Pasted, "")
	}
}

// AsPaste returns what a terminal sends when the user pastes text.
func AsPaste(text string) []byte { return []byte(pasteStart + text + pasteEnd) }
