package audit

import (
	"bytes"
	"errors"
	"io"
	"iter"
)

// maxLine is well over the longest line that cleaning lets through.
const maxLine = 512 << 10

// A scanner reads the whole lines of a file that may be growing. It keeps no part of an
// unfinished line, since the next writer may replace that.
type scanner struct {
	file io.ReaderAt
	// offset is that of the first byte not yet yielded.
	offset int64
	// unfinished says that bytes follow the last newline.
	unfinished bool
	err        error
	buffer     []byte
}

// all yields each line with its newline, valid until the next. A line over maxLine comes in pieces.
func (s *scanner) all() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if s.buffer == nil {
			s.buffer = make([]byte, maxLine)
		}
		for {
			n, err := s.file.ReadAt(s.buffer, s.offset)
			if err != nil && !errors.Is(err, io.EOF) {
				s.err = err
				return
			}
			whole := bytes.LastIndexByte(s.buffer[:n], '\n') + 1
			if whole == 0 && n == len(s.buffer) {
				whole = n
			}
			for line := range bytes.Lines(s.buffer[:whole]) {
				if s.offset += int64(len(line)); !yield(line) {
					return
				}
			}
			if s.unfinished = whole < n; n < len(s.buffer) {
				return
			}
		}
	}
}
