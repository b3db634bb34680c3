package console

import (
	"bytes"
	"io"
	"os"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/terminal/filter"
)

// This file keeps the clipboard from a command whose output does not go through a display.

// Filtered returns the writer for a command's output to w. If w is a terminal, that writer filters the output, and never
// lets it set the clipboard. Otherwise it is w.
func Filtered(w io.Writer) io.Writer {
	file, ok := w.(*os.File)
	if !ok || !isTerminal(file) {
		return w
	}
	return &filteredWriter{screen: file, filter: filter.Filter{MayWriteClipboard: func() bool { return false }}}
}

type filteredWriter struct {
	screen   io.Writer
	filter   filter.Filter
	filtered []byte
}

func (w *filteredWriter) Write(output []byte) (int, error) {
	w.filtered = w.filter.Append(w.filtered[:0], output)
	if _, err := w.screen.Write(w.filtered); err != nil {
		return 0, err
	}
	return len(output), nil
}

// A replyCensor takes the clipboard's content out of a terminal's replies. The command can still ask for it through a
// pipe, if the program at the other end prints what it reads. The zero value is ready to use.
type replyCensor struct {
	// recent holds the last bytes that have passed.
	recent  [len("\x1b]5522;")]byte
	inReply bool
}

// censor returns what the command may have of the next chunk of input. It overwrites input.
func (c *replyCensor) censor(input []byte) []byte {
	// A terminal can be told to send the one-byte form of ESC ].
	starts := []string{"\x1b]52;", "\x9d52;", "\x1b]5522;", "\x9d5522;"}
	hasPassed := func(start string) bool { return bytes.HasSuffix(c.recent[:], []byte(start)) }
	kept := input[:0]
	for _, b := range input {
		if c.inReply && b >= ' ' && b <= '~' {
			continue
		}
		kept = append(kept, b)
		copy(c.recent[:], c.recent[1:])
		c.recent[len(c.recent)-1] = b
		c.inReply = b == ';' && slices.ContainsFunc(starts, hasPassed)
	}
	return kept
}
