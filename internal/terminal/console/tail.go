package console

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxPipeSize is the largest capacity that an unprivileged user can give a pipe.
const maxPipeSize = 1 << 20

// Tail returns a reader for a pipe from os.Pipe. It reads to EOF or, after [EndTail], only until the pipe is empty. EOF
// may never come, because a command's background processes can keep its output open.
func Tail(pipe *os.File) io.Reader { return &tailReader{pipe: pipe, left: maxPipeSize} }

// EndTail tells the pipe's [Tail] to stop once it has read what the pipe holds now.
func EndTail(pipe *os.File) { _ = pipe.SetReadDeadline(time.Now()) }

type tailReader struct {
	pipe  *os.File
	ended bool
	// left limits the bytes that are read after EndTail, in case a writer keeps filling the pipe.
	left int
}

func (t *tailReader) Read(buf []byte) (size int, err error) {
	if !t.ended {
		if size, err = t.pipe.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
			return size, err
		}
		t.ended = true
		_ = t.pipe.SetReadDeadline(time.Time{})
	}
	_ = withFD(t.pipe, func(fd int) error {
		size, err = unix.Read(fd, buf)
		return nil
	})
	if size <= 0 || t.left <= 0 {
		return max(size, 0), io.EOF
	}
	t.left -= size
	return size, nil
}
