// Package machine is process 1 of a virtual machine, and the host's way to talk to it.
//
// It loads the drivers, mounts the disks and the host's files, and starts the guest in a pid namespace of its own, so
// that nothing which signals "every process" reaches the machine's helpers. Root inside can undo all of it: the host
// relies on none of it, and takes its answers as hostile.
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

// Version changes whenever a host and a machine of different builds could misread each other, over any port.
const Version = 100*protocol.Version + 2

// The numbers of the serial ports. They connect in this order, so once the last is open all are.
const (
	LinkPort = iota + 1
	FilesPort
	ControlPort
)

// Where the guest finds the image, the sandbox's disk, the workspace on that, and its own program.
const (
	Image  = "/image"
	Disk   = "/disk"
	Copies = Disk + "/copies"
	Self   = "/init"
)

// marker is a variable that the kernel passes on. It tells a machine from a container whose program is called /init.
const marker = "PADDOCK_MACHINE"

// Arguments are for the kernel. A panic ends the machine. Commands are root, so the kernel
// need not spend time on shielding itself from them. The host's own shields are not affected.
const Arguments = marker + "=1 quiet panic=-1 reboot=t random.trust_cpu=on no_timer_check nowatchdog cryptomgr.notests " +
	"rcupdate.rcu_expedited=1 mitigations=off init_on_alloc=0 rodata=off"

const (
	maxLine = 4096
	// maxStale bounds what a machine had yet to send on its old link when it was saved.
	maxStale = 16 << 20
)

type operation string

const (
	opTick  operation = "tick"
	opLink  operation = "link"
	opFlush operation = "flush"
	opHalt  operation = "halt"
)

type request struct {
	Op operation `json:"op"`
	// Now is the host's time, in nanoseconds since 1970. It is the reply's ID too.
	Now  int64  `json:"now"`
	Mark string `json:"mark,omitempty"`
}

// A reply answers a request. One that answers none is the machine's greeting.
type reply struct {
	ID      int64  `json:"id"`
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	Hint    string `json:"hint,omitempty"`
	Memory  Memory `json:"memory"`
}

// Memory is the machine's word on its memory, in bytes.
type Memory struct {
	// Available is what programs could still take without the balloon's shrinking.
	Available int64 `json:"available"`
}

// ErrSilent reports a machine that has ended, or does not answer in time.
var ErrSilent = errors.New("the machine does not answer")

// Control is the host's end of the control port. It is safe for concurrent use.
type Control struct {
	mu    sync.Mutex
	port  net.Conn
	lines *bufio.Reader
}

// NewControl uses port, which stays the caller's to close.
func NewControl(port net.Conn) *Control {
	return &Control{port: port, lines: bufio.NewReaderSize(port, maxLine)}
}

// AwaitBoot returns when a new machine runs process 1.
func (c *Control) AwaitBoot(patience time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.port.SetDeadline(time.Now().Add(patience))
	_, err := readReply(c.lines, 0)
	return err
}

// Tick corrects the machine's clock, as every request does.
func (c *Control) Tick(patience time.Duration) (Memory, error) {
	r, err := c.call(request{Op: opTick}, patience)
	return r.Memory, err
}

// Flush has the machine write out all that it has only in memory.
func (c *Control) Flush(patience time.Duration) error {
	_, err := c.call(request{Op: opFlush}, patience)
	return err
}

// Halt leaves the disk clean. The machine is good for nothing afterwards.
func (c *Control) Halt(patience time.Duration) error {
	_, err := c.call(request{Op: opHalt}, patience)
	return err
}

// Link has the guest drop the link that it may have, and returns the stream of a new one.
func (c *Control) Link(port net.Conn, patience time.Duration) (io.ReadWriteCloser, error) {
	mark := rand.Text()
	if _, err := c.call(request{Op: opLink, Mark: mark}, patience); err != nil {
		return nil, err
	}
	_ = port.SetDeadline(time.Now().Add(patience))
	rest, err := skipPast(io.LimitReader(port, maxStale), []byte(mark))
	if err != nil {
		return nil, ErrSilent
	}
	return stream{io.MultiReader(bytes.NewReader(rest), port), port}, port.SetDeadline(time.Time{})
}

type stream struct {
	io.Reader
	io.WriteCloser
}

// skipPast reads up to mark, and returns what it has read beyond.
func skipPast(r io.Reader, mark []byte) ([]byte, error) {
	buffer := make([]byte, 32<<10)
	for kept := 0; ; {
		n, err := r.Read(buffer[kept:])
		seen := buffer[:kept+n]
		if _, rest, found := bytes.Cut(seen, mark); found {
			return rest, nil
		} else if err != nil {
			return nil, err
		}
		kept = copy(buffer, seen[max(len(seen)-len(mark), 0):])
	}
}

func (c *Control) call(req request, patience time.Duration) (reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	req.Now = now.UnixNano()
	_ = c.port.SetDeadline(now.Add(patience))
	if err := json.NewEncoder(c.port).Encode(req); err != nil {
		return reply{}, ErrSilent
	}
	return readReply(c.lines, req.Now)
}

// readReply passes over the answers that came too late, and what is left of one that was cut.
func readReply(lines *bufio.Reader, id int64) (reply, error) {
	const maxLate = 1024
	for range maxLate {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			break
		}
		var r reply
		switch {
		case json.Unmarshal(line, &r) != nil || r.ID != id:
		case r.Version != Version:
			return reply{}, msg.WithHint(fmt.Errorf("the machine speaks version %d of the guest's protocol, and this paddock version %d", r.Version, Version),
				"give it the Linux build of this same paddock")
		case r.Error != "":
			return reply{}, msg.WithHint(errors.New(msg.Escape(r.Error)), msg.Escape(r.Hint))
		default:
			return r, nil
		}
	}
	return reply{}, ErrSilent
}
