package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// This file is the guest's side of host_pipes.go and host_stdin.go.

// defaultPipeSize is the capacity that Linux gives a new pipe.
const defaultPipeSize = 64 << 10

// guestPipes holds the pipes of one command.
type guestPipes struct {
	// childEnds holds the command's ends of the pipes, one for each Pipe in its Stdio.
	childEnds []*os.File
	stdin     *stdinReceiver
	outputs   [3]*outputSender
}

// newGuestPipes creates a pipe for each nonzero stream ID, and starts copying between the two. The caller must close
// childEnds, even after an error.
func newGuestPipes(request *mux.Stream, streams [3]uint32) (ends guestPipes, err error) {
	for i, id := range streams {
		if id == 0 {
			continue
		}
		if i == 2 && id == streams[1] {
			ends.childEnds = append(ends.childEnds, ends.childEnds[len(ends.childEnds)-1])
			continue
		}
		stream := request.Sibling(id)
		if stream == nil {
			return ends, errors.New("a pipe has no stream")
		}
		theirs, ours, err := os.Pipe()
		if err != nil {
			stream.Close()
			return ends, err
		}
		// The mode lets a command that runs as any user open /dev/stdout.
		_ = ours.Chmod(0o666)
		if i == 0 {
			ends.stdin = &stdinReceiver{stream, ours}
			go ends.stdin.copy()
		} else {
			theirs, ours = ours, theirs
			ends.outputs[i] = &outputSender{pipe: ours}
			go ends.outputs[i].copy(stream)
		}
		theirs.Fd() // Calling Fd puts the pipe in blocking mode, which programs expect.
		ends.childEnds = append(ends.childEnds, theirs)
	}
	return ends, nil
}

// finish ends the command's input, and returns how many bytes have been written to each output so far.
func (p guestPipes) finish() (totals [3]uint64) {
	if p.stdin != nil {
		p.stdin.stop()
	}
	for i, d := range p.outputs {
		if d != nil {
			totals[i] = d.total()
		}
	}
	return totals
}

// An outputSender copies a pipe that a command writes to onto its stream.
type outputSender struct {
	pipe *os.File
	mu   sync.Mutex // It is held during each read, so that every byte is either in the pipe or counted.
	read uint64
}

func (out *outputSender) copy(stream *mux.Stream) {
	defer stream.Close()
	go func() {
		<-stream.Stopped()
		// A guest can outlive its link. The output is then discarded, so that the command does not die of a closed
		// pipe.
		if stream.Lost() {
			_, _ = copyStream(io.Discard, out)
		}
		out.pipe.Close()
	}()
	_, _ = copyStream(stream, out)
}

func (out *outputSender) Read(into []byte) (n int, err error) {
	raw, err := out.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		out.mu.Lock()
		defer out.mu.Unlock()
		n, err = unix.Read(int(fd), into)
		out.read += uint64(max(n, 0))
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil || n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}

// total returns how many bytes the command has written, including those that are still in the pipe.
func (out *outputSender) total() uint64 {
	out.mu.Lock()
	defer out.mu.Unlock()
	buffered := 0
	raw, _ := out.pipe.SyscallConn()
	// Control fails once the pipe is closed, and then nothing more will be sent anyway.
	_ = raw.Control(func(fd uintptr) { buffered, _ = bytesInPipe(int(fd)) })
	return out.read + uint64(buffered)
}

// A stdinReceiver copies a stream into the pipe that a command reads from. See stdinSender for the offers that come
// first.
type stdinReceiver struct {
	stream *mux.Stream
	pipe   *os.File
}

// stop interrupts copy by setting deadlines in the past.
func (in *stdinReceiver) stop() {
	_ = in.pipe.SetWriteDeadline(time.Unix(1, 0))
	_ = in.stream.SetReadDeadline(time.Unix(1, 0))
}

func (in *stdinReceiver) copy() {
	defer in.stream.Close()
	defer in.pipe.Close()
	// A one-page pipe is writable only when it is empty, so writability shows that the command has read a whole offer.
	_ = withFD(in.pipe, func(fd int) error { return resizePipe(fd, maxOffer) })
	for {
		_, offer, err := readFrame(in.stream, maxOffer)
		if err != nil {
			return
		}
		if len(offer) == 0 {
			break
		}
		consumed := in.writeOffer(offer)
		err = binary.Write(in.stream, binary.BigEndian, uint16(consumed))
		if err != nil || consumed < len(offer) {
			return
		}
	}
	_ = withFD(in.pipe, func(fd int) error { return resizePipe(fd, defaultPipeSize) })
	_, _ = copyStream(in.pipe, in.stream)
}

// writeOffer writes data to the pipe, and returns how much of it the command has read. It waits until the command has
// read everything, has exited or has closed its input.
func (in *stdinReceiver) writeOffer(data []byte) (consumed int) {
	raw, err := in.pipe.SyscallConn()
	if err != nil {
		return 0
	}
	written, _ := in.pipe.Write(data)
	var state int16
	_ = raw.Write(func(fd uintptr) bool {
		watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(watched, 0) // An interrupted poll counts as not ready.
		state = watched[0].Revents
		return state != 0
	})
	// If the pipe could not be shrunk to one page, it is writable at once, and the whole offer counts as read.
	buffered := 0
	if state != unix.POLLOUT {
		_ = raw.Control(func(fd uintptr) { buffered, _ = bytesInPipe(int(fd)) })
	}
	return max(written-buffered, 0)
}
