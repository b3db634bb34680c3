package console

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxPipe is the most that an ordinary user can make a pipe hold.
const maxPipe = 1 << 20

// Tail reads a pipe of os.Pipe to its end, or after EndTail to the end of what is in it.
// What a command leaves running can keep its output open for good.
func Tail(pipe *os.File) io.Reader { return &tail{pipe: pipe, left: maxPipe} }

// EndTail says that the pipe holds all that its Tail is still to read.
func EndTail(pipe *os.File) { _ = pipe.SetReadDeadline(time.Now()) }

type tail struct {
	pipe  *os.File
	ended bool
	left  int
}

func (t *tail) Read(buf []byte) (size int, err error) {
	if !t.ended {
		if size, err = t.pipe.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
			return size, err
		}
		t.ended = true
		_ = t.pipe.SetReadDeadline(time.Time{})
	}
	_ = control(t.pipe, func(fd int) error {
		size, err = unix.Read(fd, buf)
		return nil
	})
	if size <= 0 || t.left <= 0 {
		return max(size, 0), io.EOF
	}
	t.left -= size
	return size, nil
}
