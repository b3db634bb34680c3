package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// maxOffer is the capacity of a one-page pipe.
const maxOffer = 4 << 10

// A stdinSender copies a pipe on the host to a command's standard input. It tries to consume no more than the command
// reads, so that a shell's `while read` loop around paddock keeps the remaining lines.
//
// On systems that can peek into a pipe, the first bytes are sent as offers. The guest answers each offer with the
// number of bytes that the command read, and only those are removed from the pipe. Once the command has read a whole
// page, an empty offer tells the guest that the rest follows as a plain copy.
type stdinSender struct {
	stream *mux.Stream
	file   *os.File
	// wake becomes readable when the guest wants no more input.
	wake *os.File
	done chan struct{}
}

func (in *stdinSender) release() {
	in.stream.Close()
	in.file.Close()
}

// start begins copying in the background. done is closed when the copy has ended.
func (in *stdinSender) start() error {
	wake, waker, err := os.Pipe()
	if err != nil {
		in.release()
		return err
	}
	in.wake = wake
	in.done = make(chan struct{})
	go func() {
		<-in.stream.Stopped()
		waker.Close()
	}()
	go func() {
		defer close(in.done)
		defer wake.Close()
		defer in.release()
		if err := in.sendOffers(); err != nil {
			return
		}
		if err := writeFrame(in.stream, kindOutput, nil); err != nil {
			return
		}
		_, _ = copyStream(in.stream, in)
	}()
	return nil
}

// sendOffers sends the first page of input as offers. It returns nil if the rest should follow as a plain copy.
func (in *stdinSender) sendOffers() error {
	buf := make([]byte, maxOffer)
	for total := 0; total < maxOffer; {
		n, err := in.whenReadable(func(fd int) (int, error) { return peek(fd, buf) })
		if err != nil || n == 0 {
			return nil
		}
		if err := writeFrame(in.stream, kindOutput, buf[:n]); err != nil {
			return err
		}
		var consumed uint16
		if err := binary.Read(in.stream, binary.BigEndian, &consumed); err != nil {
			return err
		}
		// Another reader of the pipe may have taken the bytes first, so this read must not block.
		_ = withFD(in.file, func(fd int) error {
			if buffered, _ := bytesInPipe(fd); buffered > 0 {
				_, _ = unix.Read(fd, buf[:min(int(consumed), n, buffered)])
			}
			return nil
		})
		total += n
		if int(consumed) != n {
			return io.ErrShortWrite
		}
	}
	return nil
}

func (in *stdinSender) Read(into []byte) (int, error) {
	n, err := in.whenReadable(func(fd int) (int, error) { return unix.Read(fd, into) })
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

// whenReadable calls read once the pipe has data, or fails when the guest wants no more. It waits with poll instead of
// a blocking read, so that it can give up without losing a byte.
func (in *stdinSender) whenReadable(read func(fd int) (int, error)) (n int, err error) {
	wake := int32(in.wake.Fd())
	err = withFD(in.file, func(fd int) error {
		for {
			watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: wake, Events: unix.POLLIN}}
			_, err := unix.Poll(watched, -1)
			if err == nil && watched[1].Revents != 0 {
				return os.ErrClosed
			}
			if err == nil {
				n, err = read(fd)
			}
			if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN) {
				return err
			}
		}
	})
	return max(n, 0), err
}
