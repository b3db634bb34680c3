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

// This is the guest's side of pipes.go and input.go.

// usualPipe is the size that Linux gives a new pipe.
const usualPipe = 64 << 10

// plumbing is the pipes of one command.
type plumbing struct {
	// ends are the command's, one for each Pipe in its Stdio.
	ends    []*os.File
	feed    *feed
	outputs [3]*drain
}

func plumb(request *mux.Stream, streams [3]uint32) (p plumbing, err error) {
	for i, id := range streams {
		if id == 0 {
			continue
		}
		if i == 2 && id == streams[1] {
			p.ends = append(p.ends, p.ends[len(p.ends)-1])
			continue
		}
		stream := request.Sibling(id)
		if stream == nil {
			return p, errors.New("a pipe has no stream")
		}
		theirs, ours, err := os.Pipe()
		if err != nil {
			stream.Close()
			return p, err
		}
		// A command of any user may open /dev/stdout.
		_ = ours.Chmod(0o666)
		if i == 0 {
			p.feed = &feed{stream, ours}
			go p.feed.copy()
		} else {
			theirs, ours = ours, theirs
			p.outputs[i] = &drain{pipe: ours}
			go p.outputs[i].copy(stream)
		}
		theirs.Fd() // makes it blocking, as programs expect
		p.ends = append(p.ends, theirs)
	}
	return p, nil
}

// finish ends the input, and returns how much has been written to each output so far.
func (p plumbing) finish() (totals [3]uint64) {
	if p.feed != nil {
		p.feed.stop()
	}
	for i, d := range p.outputs {
		if d != nil {
			totals[i] = d.total()
		}
	}
	return totals
}

// A drain empties the pipe that a command writes to.
type drain struct {
	pipe *os.File
	mu   sync.Mutex // held through each read, so that a byte is either in the pipe or counted
	read uint64
}

func (d *drain) copy(stream *mux.Stream) {
	defer stream.Close()
	go func() {
		// A guest may outlast its link, and what runs there must not die of a closed pipe.
		if <-stream.Stopped(); stream.Lost() {
			_, _ = pump(io.Discard, d)
		}
		d.pipe.Close()
	}()
	_, _ = pump(stream, d)
}

func (d *drain) Read(into []byte) (n int, err error) {
	raw, err := d.pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	if waitErr := raw.Read(func(fd uintptr) bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		n, err = unix.Read(int(fd), into)
		d.read += uint64(max(n, 0))
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil || n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (d *drain) total() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := 0
	raw, _ := d.pipe.SyscallConn()
	// This fails once the pipe is closed, when nothing more will be sent.
	_ = raw.Control(func(fd uintptr) { held, _ = unread(int(fd)) })
	return d.read + uint64(held)
}

// A feed fills the pipe that a command reads from.
type feed struct {
	stream *mux.Stream
	pipe   *os.File
}

func (f *feed) stop() {
	_ = f.pipe.SetWriteDeadline(time.Unix(1, 0))
	_ = f.stream.SetReadDeadline(time.Unix(1, 0))
}

func (f *feed) copy() {
	defer f.stream.Close()
	defer f.pipe.Close()
	// A pipe of one page has room only when it is empty, which shows that an offer has been taken.
	_ = control(f.pipe, func(fd int) error { return resizePipe(fd, maxOffer) })
	for {
		_, offer, err := readFrame(f.stream, maxOffer)
		if err != nil {
			return
		}
		if len(offer) == 0 {
			break
		}
		taken := f.offer(offer)
		if binary.Write(f.stream, binary.BigEndian, uint16(taken)) != nil || taken < len(offer) {
			return
		}
	}
	_ = control(f.pipe, func(fd int) error { return resizePipe(fd, usualPipe) })
	_, _ = pump(f.pipe, f.stream)
}

// offer returns how much of data is read, once all is, or the command has ended or closed its input.
func (f *feed) offer(data []byte) (taken int) {
	raw, err := f.pipe.SyscallConn()
	if err != nil {
		return 0
	}
	written, _ := f.pipe.Write(data)
	var state int16
	_ = raw.Write(func(fd uintptr) bool {
		watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(watched, 0) // if this is interrupted, nothing was ready
		state = watched[0].Revents
		return state != 0
	})
	// In a pipe that could not be made so small, the offer counts as taken at once.
	held := 0
	if state != unix.POLLOUT {
		_ = raw.Control(func(fd uintptr) { held, _ = unread(int(fd)) })
	}
	return max(written-held, 0)
}
