package replay

import (
	"bytes"
	"strconv"
)

const (
	escape = 0x1b
	// maxSequence is longer than any control sequence in real use, such as one that sets three colours.
	maxSequence = 256
)

// A parser splits output into text and control sequences, however the output is chunked. It drops control strings,
// which carry titles, links, images, clipboard writes and many queries.
type parser struct {
	pending  []byte // an unfinished sequence, from its ESC on
	inString bool
}

// A sequence is a whole escape or control sequence, from its ESC on.
type sequence []byte

// scan calls control for each complete sequence, and text for the bytes between sequences, including control
// characters. Neither callback may keep its argument.
func (p *parser) scan(output []byte, text func([]byte), control func(sequence)) {
	for len(output) > 0 {
		if len(p.pending) == 0 && !p.inString && output[0] != escape {
			plain, _, _ := bytes.Cut(output, []byte{escape})
			text(plain)
			output = output[len(plain):]
			continue
		}
		const bell, cancel, substitute = 0x07, 0x18, 0x1a
		b := output[0]
		afterEscape := len(p.pending) == 1
		inCSI := len(p.pending) > 1 && p.pending[1] == '['
		switch {
		case b == escape:
			p.pending, p.inString = append(p.pending[:0], b), false
		case b == cancel, b == substitute, p.inString && b == bell:
			p.pending, p.inString = p.pending[:0], false
		case p.inString:
			// The content of a control string is dropped.
		case b < ' ':
			// A terminal acts on a control character even in the middle of a sequence.
			text(output[:1])
		case afterEscape && bytes.IndexByte([]byte("]PX^_k"), b) >= 0:
			// This byte starts a control string.
			p.pending, p.inString = p.pending[:0], true
		case afterEscape && b == '[', b < '0', inCSI && b < '@':
			// The sequence continues after this byte.
			if len(p.pending) < maxSequence {
				p.pending = append(p.pending, b)
			}
		default:
			// This is the final byte. A sequence that is too long is dropped.
			if len(p.pending) < maxSequence {
				p.pending = append(p.pending, b)
				control(p.pending)
			}
			p.pending = p.pending[:0]
		}
		output = output[1:]
	}
}

// split separates a sequence into its numeric parameters and its kind, which is the rest without the ESC, such as
// "[?h".
func (s sequence) split() (kind string, numbers []byte) {
	if s[1] != '[' {
		return string(s[1:]), nil
	}
	start := 2
	if s[start] >= '<' && s[start] <= '?' {
		start++
	}
	end := start
	for s[end] >= '0' && s[end] <= ';' {
		end++
	}
	return string(s[1:start]) + string(s[end:]), s[start:end]
}

// parseNumbers parses parameters that are separated by semicolons. It returns at least one number, and 0 for each that
// is omitted.
func parseNumbers(numbers []byte) (all []int) {
	for field := range bytes.SplitSeq(numbers, []byte(";")) {
		n, _ := strconv.ParseUint(string(field), 10, 16)
		all = append(all, int(n))
	}
	return all
}
