package protocol

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// On a plain stream the guest makes a command's pipes, and each is copied over a stream of its own.

// piping copies between the pipes that a command was started with and their streams.
type piping struct {
	// streams has the id for each of the command's descriptors that is a Pipe.
	streams [3]uint32
	input   *input
	outputs [3]*output
}

// An output is what a command writes to one pipe.
type output struct {
	stream *mux.Stream
	file   *os.File

	mu      sync.Mutex
	written uint64
	awaited uint64
	// reached is closed once awaited is written, and over once nothing more will be.
	reached, over chan struct{}
}

func (c *Client) attachPipes(stdio [3]Stream, pipes []*os.File) (p piping, err error) {
	for i, kind := range stdio {
		if kind != Pipe {
			continue
		}
		if len(pipes) == 0 {
			return p, errors.New("a command has more pipes than it was given")
		}
		pipe := pipes[0]
		pipes = pipes[1:]
		// One pipe keeps the order of `2>&1`.
		if i == 2 && p.outputs[1] != nil && samePipe(pipe, p.outputs[1].file) {
			p.streams[2] = p.streams[1]
			continue
		}
		file, err := duplicate(pipe)
		if err != nil {
			return p, err
		}
		stream, err := c.mux.Attach()
		if err != nil {
			file.Close()
			return p, c.lost(err)
		}
		if p.streams[i] = stream.ID(); i == 0 {
			p.input = &input{stream: stream, file: file}
		} else {
			p.outputs[i] = &output{stream: stream, file: file, over: make(chan struct{})}
			go p.outputs[i].copy()
		}
	}
	return p, nil
}

// abandon is for a command that did not start.
func (p piping) abandon() {
	if p.input != nil {
		p.input.release()
	}
	for _, o := range p.outputs {
		if o != nil {
			o.stream.Close()
			<-o.over
		}
	}
}

func samePipe(a, b *os.File) bool {
	aInfo, aErr := a.Stat()
	bInfo, bErr := b.Stat()
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

// control calls f with the file's descriptor. Unlike Fd, it leaves O_NONBLOCK as it is.
func control(file *os.File, f func(fd int) error) (result error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	if err := raw.Control(func(fd uintptr) { result = f(int(fd)) }); err != nil {
		return err
	}
	return result
}

// duplicate stays clear of the standard descriptors, on which a broken pipe would end this process.
func duplicate(file *os.File) (copied *os.File, err error) {
	err = control(file, func(fd int) error {
		if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3); err == nil {
			copied = os.NewFile(uintptr(fd), file.Name())
		}
		return err
	})
	return copied, err
}

// copy goes on after the command's exit, for what it left running. If the reader goes, closing the stream passes that on.
func (o *output) copy() {
	defer close(o.over)
	defer o.file.Close()
	defer o.stream.Close()
	_, _ = pump(o, o.stream)
}

func (o *output) Write(data []byte) (int, error) {
	n, err := o.file.Write(data)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.written += uint64(n); o.reached != nil && o.written >= o.awaited {
		close(o.reached)
		o.reached = nil
	}
	return n, err
}

// reach returns a channel that is closed when that many bytes are written.
func (o *output) reach(total uint64) <-chan struct{} {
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
