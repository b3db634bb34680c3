package protocol

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// On a stream-only link the guest creates a command's pipes, and each is copied over a stream of its own. This file is
// the host's side of that, and guest_pipes.go is the guest's.

// hostPipes copies data between the pipes that were given to Client.Start and their streams.
type hostPipes struct {
	// streams holds a stream ID for each of the command's descriptors that is a Pipe, and 0 for the others.
	streams [3]uint32
	stdin   *stdinSender
	outputs [3]*outputReceiver
}

// An outputReceiver copies one of a command's outputs from its stream to a pipe on the host.
type outputReceiver struct {
	stream *mux.Stream
	file   *os.File

	mu      sync.Mutex
	written uint64
	awaited uint64
	// reached is closed when written has reached awaited. done is closed when nothing more will be written.
	reached, done chan struct{}
}

// attachPipes opens a stream for each pipe, and starts copying the outputs. After an error, the caller must abandon the
// result.
func (c *Client) attachPipes(stdio [3]Stream, pipes []*os.File) (ends hostPipes, err error) {
	for i, kind := range stdio {
		if kind != Pipe {
			continue
		}
		if len(pipes) == 0 {
			return ends, errors.New("a command has more pipes than it was given")
		}
		pipe := pipes[0]
		pipes = pipes[1:]
		// With `2>&1`, both outputs share one stream, which keeps their bytes in order.
		if i == 2 && ends.outputs[1] != nil && samePipe(pipe, ends.outputs[1].file) {
			ends.streams[2] = ends.streams[1]
			continue
		}
		file, err := duplicate(pipe)
		if err != nil {
			return ends, err
		}
		stream, err := c.mux.Attach()
		if err != nil {
			file.Close()
			return ends, c.lostError(err)
		}
		ends.streams[i] = stream.ID()
		if i == 0 {
			ends.stdin = &stdinSender{stream: stream, file: file}
		} else {
			ends.outputs[i] = &outputReceiver{stream: stream, file: file, done: make(chan struct{})}
			go ends.outputs[i].copy()
		}
	}
	return ends, nil
}

// abandon releases the pipes and streams of a command that failed to start.
func (p hostPipes) abandon() {
	if p.stdin != nil {
		p.stdin.release()
	}
	for _, o := range p.outputs {
		if o != nil {
			o.stream.Close()
			<-o.done
		}
	}
}

func samePipe(a, b *os.File) bool {
	aInfo, aErr := a.Stat()
	bInfo, bErr := b.Stat()
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

// withFD calls f with the file's descriptor. Unlike File.Fd, it leaves O_NONBLOCK unchanged.
func withFD(file *os.File, f func(fd int) error) (result error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if err := raw.Control(func(fd uintptr) { result = f(int(fd)) }); err != nil {
		return err
	}
	return result
}

// duplicate returns a new descriptor for file. Its number is at least 3, because Go ends the process when a write to
// standard output or error meets a broken pipe.
func duplicate(file *os.File) (copied *os.File, err error) {
	err = withFD(file, func(fd int) error {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3); err == nil {
			copied = os.NewFile(uintptr(fd), file.Name())
		}
		return err
	})
	return copied, err
}

// copy continues after the command's exit, because processes that the command left running may still write. If the
// pipe's reader goes away, closing the stream passes that on to the guest.
func (o *outputReceiver) copy() {
	defer close(o.done)
	defer o.file.Close()
	defer o.stream.Close()
	_, _ = copyStream(o, o.stream)
}

func (o *outputReceiver) Write(data []byte) (int, error) {
	n, err := o.file.Write(data)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.written += uint64(n)
	if o.reached != nil && o.written >= o.awaited {
		close(o.reached)
		o.reached = nil
	}
	return n, err
}

// notifyAt returns a channel that is closed once total bytes have been written.
func (o *outputReceiver) notifyAt(total uint64) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	reached := make(chan struct{})
	if o.written >= total {
		close(reached)
	} else {
		o.awaited, o.reached = total, reached
	}
	return reached
}
