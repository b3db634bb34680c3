// Package filter takes out of a program's output what would reach the user's clipboard, or would make the terminal type
// text of the program's choice. Notifications, titles, links, images and ordinary queries pass.
//
// Terminals disagree on malformed sequences. So the filter holds each sequence back until it is complete, judges it, and
// writes it out in one unambiguous form. Its output therefore never ends inside a sequence or a character, and paddock
// can draw between any two writes.
//
// Start reading at [Filter]. What is dropped is decided in rules.go and silent.go.
package filter

import (
	"bytes"
	"unicode/utf8"
)

const (
	// enquiry makes a terminal send its answerback text, which looks like typing.
	enquiry            = 0x05
	bell               = 0x07
	cancel, substitute = 0x18, 0x1a
	escape             = 0x1b
	del                = 0x7f
	// The characters from firstC1 to lastC1 are short forms of escape sequences.
	firstC1, lastC1 = 0x80, 0x9f

	stringEnd = "\x1b\\"

	// maxSequence limits a control sequence, and maxString a control string, which may hold an image.
	maxSequence, maxString = 1 << 10, 16 << 20
)

type state int

const (
	ground state = iota
	inSequence
	inString
	afterEscapeInString
)

// A Filter filters the output to one terminal. It is not safe for concurrent use.
type Filter struct {
	// MayWriteClipboard is asked each time that the program tries to set the clipboard.
	MayWriteClipboard func() bool

	state state
	// pending is the unfinished sequence or string, from its ESC on.
	pending []byte
	// partial is the start of a character whose other bytes have not arrived.
	partial []byte

	// tmux and screen filter what the program asks those multiplexers to pass on to their own terminal. In such a
	// filter, depth counts the wrappers, and inScreen is set if the innermost is screen's.
	tmux, screen *Filter
	depth        int
	inScreen     bool
}

// Append filters the next chunk of output, and appends the result to out.
func (f *Filter) Append(out, output []byte) []byte {
	if len(f.partial) > 0 {
		output = append(f.partial, output...)
		f.partial = nil
	}
	for len(output) > 0 {
		size := 0
		if f.state == ground || f.state == inString {
			size = plainPrefix(output, f.state == ground)
		}
		switch {
		case size > 0 && f.state == inString:
			f.hold(output[:size]...)
		case size > 0:
			out = f.pass(out, output[:size]...)
		case !utf8.FullRune(output):
			f.partial = bytes.Clone(output)
			return out
		default:
			_, size = utf8.DecodeRune(output)
			out = f.step(out, output[0])
		}
		output = output[size:]
	}
	return out
}

// plainPrefix returns the length of the text at the start of output that means nothing to the filter. It stops at
// control characters, except at line ends if lines is set.
func plainPrefix(output []byte, lines bool) (length int) {
	for length < len(output) {
		b := output[length]
		if b >= ' ' && b < del || lines && (b == '\r' || b == '\n') {
			length++
			continue
		}
		char, size := utf8.DecodeRune(output[length:])
		if char <= lastC1 || b <= lastC1 || !utf8.FullRune(output[length:]) {
			break
		}
		length += size
	}
	return length
}

// pass appends anything but an operating system command, which is all that may go through screen.
func (f *Filter) pass(out []byte, text ...byte) []byte {
	if f.inScreen {
		return out
	}
	return append(out, text...)
}

// hold adds to the pending sequence or string. It stops once that is too long to be passed on.
func (f *Filter) hold(text ...byte) {
	if len(f.pending) <= maxString {
		f.pending = append(f.pending, text...)
	}
}

// step handles a character that is not plain text, given its first byte.
func (f *Filter) step(out []byte, b byte) []byte {
	switch {
	case b == cancel || b == substitute:
		f.state = ground
	case b == enquiry || b >= firstC1:
		// These are dropped wherever they are.
	case f.state == inString:
		return f.stepInString(out, b)
	case f.state == afterEscapeInString:
		return f.stepAfterEscape(out, b)
	case b == escape:
		f.state, f.pending = inSequence, append(f.pending[:0], escape)
	case f.state == ground || b < ' ':
		// A terminal acts on a control character even in the middle of a sequence.
		return f.pass(out, b)
	case b != del:
		return f.stepInSequence(out, b)
	}
	return out
}

func (f *Filter) stepInSequence(out []byte, b byte) []byte {
	f.hold(b)
	isFirst := len(f.pending) == 2
	switch {
	case isFirst && bytes.IndexByte([]byte("]PX^_k"), b) >= 0:
		f.state = inString
	case isFirst && b == '[', b < '0', f.pending[1] == '[' && b < '@':
		// The sequence continues after this byte.
	default:
		f.state = ground
		if len(f.pending) <= maxSequence && f.allowsSequence(f.pending) {
			return f.pass(out, f.pending...)
		}
	}
	return out
}

// stepInString handles a control character in a string. Most are dropped, because terminals skip them, and so would read
// "5\n2" as 52.
func (f *Filter) stepInString(out []byte, b byte) []byte {
	switch {
	case b == escape:
		f.state = afterEscapeInString
	case b == bell && f.isPassthrough():
		f.hold(b)
	case b == bell && f.pending[1] == ']':
		return f.endString(out, "\a")
	}
	return out
}

func (f *Filter) stepAfterEscape(out []byte, b byte) []byte {
	f.state = inString
	switch {
	case b == '\\':
		return f.endString(out, stringEnd)
	case !f.isPassthrough():
		// Any other sequence ends the string too.
		out = f.endString(out, stringEnd)
		return f.step(f.step(out, escape), b)
	case b == escape: // A wrapper doubles each ESC of its content.
		f.hold(escape)
	default:
		f.hold(escape, b)
	}
	return out
}

// endString appends the pending string with the given terminator, if it is allowed.
func (f *Filter) endString(out []byte, terminator string) []byte {
	f.state = ground
	kind, content := f.pending[1], f.pending[2:]
	switch {
	case len(f.pending) > maxString:
		return out
	case f.isPassthrough():
		return f.passThrough(out, content)
	case !f.allowsString(kind, content):
		return out
	case kind == ']' && f.inScreen:
		return appendForScreen(out, f.pending)
	}
	return f.pass(f.pass(out, f.pending...), []byte(terminator)...)
}
