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

// A parser splits output, which may come in any pieces, into text and control sequences.
// It drops control strings: titles, links, images, clipboard writes and many queries.
type parser struct {
	pending  []byte // an unfinished sequence, from its ESC on
	inString bool
}

// A sequence is a whole escape or control sequence, from its ESC on.
type sequence []byte

// scan calls text with what lies between sequences, control characters included. Neither callback may keep its argument.
func (p *parser) scan(output []byte, text func([]byte), control func(sequence)) {
	for len(output) > 0 {
		if len(p.pending) == 0 && !p.inString && output[0] != escape {
			plain, _, _ := bytes.Cut(output, []byte{escape})
			text(plain)
			output = output[len(plain):]
			continue
		}
		const bell, cancel, substitute = 0x07, 0x18, 0x1a
		switch b := output[0]; {
		case b == escape:
			p.pending, p.inString = append(p.pending[:0], b), false
		case b == cancel, b == substitute, p.inString && b == bell:
			p.pending, p.inString = p.pending[:0], false
		case p.inString:
		case b < ' ': // a terminal acts on it in the middle of a sequence too
			text(output[:1])
		case len(p.pending) == 1 && bytes.IndexByte([]byte("]PX^_k"), b) >= 0:
			p.pending, p.inString = p.pending[:0], true
		case len(p.pending) == 1 && b == '[', b < '0', b < '@' && len(p.pending) > 1 && p.pending[1] == '[':
			if len(p.pending) < maxSequence {
				p.pending = append(p.pending, b)
			}
		default:
			if len(p.pending) < maxSequence {
				p.pending = append(p.pending, b)
				control(p.pending)
			}
			p.pending = p.pending[:0]
		}
		output = output[1:]
	}
}

// split returns a sequence without its ESC and its numbers, such as "[?h", and the numbers.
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

// parse returns at least one number, with 0 for each that is left out.
func parse(numbers []byte) (all []int) {
	for field := range bytes.SplitSeq(numbers, []byte(";")) {
		n, _ := strconv.ParseUint(string(field), 10, 16)
		all = append(all, int(n))
	}
	return all
}
