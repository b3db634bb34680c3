package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// maxOffer is what a pipe of one page holds.
const maxOffer = 4 << 10

// An input copies a pipe to a command, and leaves a shell's `while read` loop the lines that the command did not want.
//
// Where a pipe can be read without emptying it, the first bytes are an offer: the guest says how many the command
// took, and only those leave the pipe. A command that takes a whole page gets the rest as fast as it comes.
type input struct {
	stream *mux.Stream
	file   *os.File
	// wake becomes readable when the guest wants no more.
	wake *os.File
	over chan struct{}
}

func (in *input) release() {
	in.stream.Close()
	in.file.Close()
}

func (in *input) start() error {
	wake, waker, err := os.Pipe()
	if err != nil {
		in.release()
		return err
	}
	in.wake, in.over = wake, make(chan struct{})
	go func() {
		<-in.stream.Stopped()
		waker.Close()
	}()
	go func() {
		defer close(in.over)
		defer wake.Close()
		defer in.release()
		if in.offer() == nil && writeFrame(in.stream, kindOutput, nil) == nil {
			_, _ = pump(in.stream, in)
		}
	}()
	return nil
}

// offer returns nil when the rest is to be sent plainly.
func (in *input) offer() error {
	buf := make([]byte, maxOffer)
	for total := 0; total < maxOffer; {
		n, err := in.whenReadable(func(fd int) (int, error) { return peek(fd, buf) })
		if err != nil || n == 0 {
			return nil
		}
		if err := writeFrame(in.stream, kindOutput, buf[:n]); err != nil {
			return err
		}
		var taken uint16
		if err := binary.Read(in.stream, binary.BigEndian, &taken); err != nil {
			return err
		}
		// Another reader of the pipe may have been quicker, so this must not wait.
		_ = control(in.file, func(fd int) error {
			if held, _ := unread(fd); held > 0 {
				_, _ = unix.Read(fd, buf[:min(int(taken), n, held)])
			}
			return nil
		})
		if total += n; int(taken) != n {
			return io.ErrShortWrite
		}
	}
	return nil
}

func (in *input) Read(into []byte) (int, error) {
	n, err := in.whenReadable(func(fd int) (int, error) { return unix.Read(fd, into) })
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

// whenReadable waits without reading, so that it can give up without losing a byte.
func (in *input) whenReadable(read func(fd int) (int, error)) (n int, err error) {
	wake := int32(in.wake.Fd())
	err = control(in.file, func(fd int) error {
		for {
			watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: wake, Events: unix.POLLIN}}
			_, err := unix.Poll(watched, -1)
			if err == nil && watched[1].Revents != 0 {
				return os.ErrClosed
			} else if err == nil {
				n, err = read(fd)
			}
			if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
				return err
			}
		}
	})
	return max(n, 0), err
}
