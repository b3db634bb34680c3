// Package machine holds process 1 of a virtual machine, and the host's client for it. Start at [Main] for the
// machine's side, and at [Control] for the host's.
//
// Process 1 loads the drivers, mounts the disks and the host's files, and starts the guest. The guest has its own pid
// namespace, so that a signal to "every process" does not reach the machine's helpers. Root in the machine can undo
// all of this, so the host relies on none of it, and treats the replies as hostile.
package machine

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Version must change whenever a host and a machine of different builds could misunderstand each other on any port.
const Version = 100*protocol.Version + 2

// These are the numbers of the serial ports. The ports connect in this order, so once the last is open, all of them
// are.
const (
	LinkPort = iota + 1
	FilesPort
	ControlPort
)

// These are the paths in the machine of the image, the sandbox's disk, the copies on that disk, and paddock's binary.
const (
	Image  = "/image"
	Disk   = "/disk"
	Copies = Disk + "/copies"
	Self   = "/init"
)

// machineVariable is an environment variable that the kernel passes to process 1. It distinguishes a machine from a
// container whose program happens to be called /init.
const machineVariable = "PADDOCK_MACHINE"

// Arguments is the kernel's command line. A kernel panic stops the machine. The kernel's defenses against its own
// processes are off: they cost time, and commands run as root anyway. The host's defenses are not affected.
const Arguments = machineVariable + "=1 quiet panic=-1 reboot=t random.trust_cpu=on no_timer_check nowatchdog cryptomgr.notests " +
	"rcupdate.rcu_expedited=1 mitigations=off init_on_alloc=0 rodata=off"

const (
	maxLine = 4096
	// maxStale limits the data from the old link that a restored machine may still send before the new link begins.
	maxStale = 16 << 20
)

type operation string

const (
	opTick  operation = "tick"
	opLink  operation = "link"
	opFlush operation = "flush"
	opHalt  operation = "halt"
)

// A request is one line of JSON from the host to the machine.
type request struct {
	Op operation `json:"op"`
	// Now is the host's time in Unix nanoseconds. It also serves as the ID of the reply.
	Now int64 `json:"now"`
	// Mark is a random string for opLink. The guest writes it to the link's port to show where the new link begins.
	Mark string `json:"mark,omitempty"`
}

// A reply answers a request. The machine also sends a reply with ID 0 when it has booted.
type reply struct {
	ID      int64  `json:"id"`
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	Hint    string `json:"hint,omitempty"`
	Memory  Memory `json:"memory"`
}

// Memory is the machine's own report of its memory, in bytes.
type Memory struct {
	// Available is how much more memory programs could use without a change to the balloon.
	Available int64 `json:"available"`
}

// ErrNoReply means that the machine has exited, or did not reply in time.
var ErrNoReply = errors.New("the machine does not answer")

// Control is the host's end of the control port. It is safe for concurrent use.
type Control struct {
	mu    sync.Mutex
	port  net.Conn
	lines *bufio.Reader
}

// NewControl returns a client that uses port. The caller still has to close port.
func NewControl(port net.Conn) *Control {
	return &Control{port: port, lines: bufio.NewReaderSize(port, maxLine)}
}

// AwaitBoot waits until process 1 of a new machine is running.
func (c *Control) AwaitBoot(timeout time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.port.SetDeadline(time.Now().Add(timeout))
	_, err := readReply(c.lines, 0)
	return err
}

// Tick returns the machine's free memory. Like every request, it also corrects the machine's clock.
func (c *Control) Tick(timeout time.Duration) (Memory, error) {
	r, err := c.call(request{Op: opTick}, timeout)
	return r.Memory, err
}

// Flush makes the machine write out all file data that is only in its memory.
func (c *Control) Flush(timeout time.Duration) error {
	_, err := c.call(request{Op: opFlush}, timeout)
	return err
}

// Halt leaves the disk's file system clean. The machine can only be killed afterwards.
func (c *Control) Halt(timeout time.Duration) error {
	_, err := c.call(request{Op: opHalt}, timeout)
	return err
}

// Link makes the guest drop any link that it has, and returns the stream of a new link on port.
func (c *Control) Link(port net.Conn, timeout time.Duration) (io.ReadWriteCloser, error) {
	mark := rand.Text()
	if _, err := c.call(request{Op: opLink, Mark: mark}, timeout); err != nil {
		return nil, err
	}
	_ = port.SetDeadline(time.Now().Add(timeout))
	rest, err := skipPast(io.LimitReader(port, maxStale), []byte(mark))
	if err != nil {
		return nil, ErrNoReply
	}
	return stream{io.MultiReader(bytes.NewReader(rest), port), port}, port.SetDeadline(time.Time{})
}

type stream struct {
	io.Reader
	io.WriteCloser
}

// skipPast discards input up to and including mark, and returns any bytes after the mark that it has already read.
func skipPast(r io.Reader, mark []byte) ([]byte, error) {
	buffer := make([]byte, 32<<10)
	for kept := 0; ; {
		n, err := r.Read(buffer[kept:])
		seen := buffer[:kept+n]
		if _, rest, found := bytes.Cut(seen, mark); found {
			return rest, nil
		}
		if err != nil {
			return nil, err
		}
		// Keep the last bytes, as the mark may be split between two reads.
		kept = copy(buffer, seen[max(len(seen)-len(mark), 0):])
	}
}

// call sends a request and waits for its reply.
func (c *Control) call(req request, timeout time.Duration) (reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	req.Now = now.UnixNano()
	_ = c.port.SetDeadline(now.Add(timeout))
	if err := json.NewEncoder(c.port).Encode(req); err != nil {
		return reply{}, ErrNoReply
	}
	return readReply(c.lines, req.Now)
}

// readReply returns the reply with the given id. It skips late replies to earlier requests, and the remains of a reply
// that was cut off.
func readReply(lines *bufio.Reader, id int64) (reply, error) {
	const maxLate = 1024
	for range maxLate {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			break
		}
		var answer reply
		switch {
		case json.Unmarshal(line, &answer) != nil || answer.ID != id:
		case answer.Version != Version:
			return reply{}, msg.WithHint(fmt.Errorf("the machine speaks version %d of the guest's protocol, and this paddock version %d", answer.Version, Version),
				"give it the Linux build of this same paddock")
		case answer.Error != "":
			return reply{}, msg.WithHint(errors.New(msg.Escape(answer.Error)), msg.Escape(answer.Hint))
		default:
			return answer, nil
		}
	}
	return reply{}, ErrNoReply
}
