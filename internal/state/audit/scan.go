package audit

import (
	"bytes"
	"errors"
	"io"
	"iter"
)

// maxLine is well above the length of the longest line that a cleaned event can produce.
const maxLine = 512 << 10

// A scanner reads the complete lines of a file that may be growing. It buffers no part of an unfinished line, because
// the next writer may replace that line.
type scanner struct {
	file io.ReaderAt
	// offset is the position of the first byte that has not been yielded.
	offset int64
	// unfinished is true if bytes follow the last newline.
	unfinished bool
	err        error
	buffer     []byte
}

// all yields each line with its newline. A line is valid until the next is yielded, and one longer than maxLine comes
// in pieces.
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
				s.offset += int64(len(line))
				if !yield(line) {
					return
				}
			}
			s.unfinished = whole < n
			if n < len(s.buffer) {
				return
			}
		}
	}
}
