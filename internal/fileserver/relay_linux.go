package fileserver

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// relayName is the argv[0] under which the paddock binary is the relay.
const relayName = "paddock-files"

// Mount shows the shares at [Dir], and starts the relay to the host on port. It does not wait for the host.
//
// The relay is a process of its own, which must be left alone. A Go program that uses the mount can
// stand still as a whole while it waits for an answer, when it starts a program from there.
func Mount(port *os.File) error { return mountAt(Dir, port) }

func mountAt(dir string, port *os.File) error {
	device, err := mount(dir)
	if err != nil {
		return fmt.Errorf("mounting the host's files: %w", err)
	}
	defer device.Close()
	relay := exec.Cmd{
		Path: "/proc/self/exe", Args: []string{relayName}, Dir: "/", Stderr: os.Stderr, ExtraFiles: []*os.File{device, port},
		// With processors to spare, Go leaves a thread that waits in a system call alone.
		Env: []string{"GOMAXPROCS=4"},
	}
	if err := relay.Start(); err != nil {
		return fmt.Errorf("starting the relay for the host's files: %w", err)
	}
	return relay.Process.Release()
}

func mount(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// The kernel checks no permissions, so every user in the guest can use the files. That saves a request after each change.
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,max_read=%d", fd, maxTransfer)
	if err := unix.Mount("paddock", dir, "fuse", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "fuse"), nil
}

// Main takes over the process if [Mount] started it, and otherwise returns at once.
func Main() {
	const device, port = 3, 4
	if os.Args[0] != relayName {
		return
	}
	// Every program that touches a file waits for this one.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	_ = unix.SetNonblock(port, false)
	fmt.Fprintln(os.Stderr, "the relay for the host's files has ended:", (&relay{device: device, port: port}).run())
	os.Exit(1)
}

// A relay passes messages on as they are, with one read and one write for each.
type relay struct {
	device, port descriptor
	// sending is taken for each message to the host, and for as long as the relay is held.
	sending sync.Mutex

	mu      sync.Mutex
	waiting sync.Cond
	queue   [][]byte
}

func (r *relay) run() error {
	r.waiting.L = &r.mu
	failed := make(chan error)
	for _, part := range []func() error{r.passRequests, r.passReplies, r.passNotices} {
		go func() { failed <- part() }()
	}
	return <-failed
}

func (r *relay) passRequests() error {
	for buffer := make([]byte, maxMessage); ; {
		size, err := r.device.Read(buffer)
		if errors.Is(err, unix.ENOENT) { // the request was withdrawn
			continue
		} else if err != nil {
			return err
		}
		r.sending.Lock()
		err = r.port.write(buffer[:size])
		r.sending.Unlock()
		if err != nil {
			return err
		}
	}
}

func (r *relay) passReplies() error {
	for in := bufio.NewReaderSize(r.port, 2*maxMessage); ; {
		reply, err := next(in, replyHeader)
		if err != nil {
			return err
		}
		if binary.LittleEndian.Uint64(reply[8:]) != 0 {
			_ = r.device.write(reply) // the kernel may have given up on it
			continue
		}
		// A notice can wait for a reply that comes after it, so it has its own thread and a queue with no end.
		r.mu.Lock()
		r.queue = append(r.queue, slices.Clone(reply))
		r.mu.Unlock()
		r.waiting.Signal()
	}
}

func (r *relay) passNotices() error {
	for held := false; ; {
		r.mu.Lock()
		for len(r.queue) == 0 {
			r.waiting.Wait()
		}
		notice := r.queue[0]
		r.queue = r.queue[1:]
		r.mu.Unlock()

		code := binary.LittleEndian.Uint32(notice[4:])
		if code < controlPing {
			_ = r.device.write(notice) // the kernel may have forgotten it already
			continue
		}
		if !held {
			r.sending.Lock()
		}
		var ack message
		ack.u32(requestHeader, opAck)
		ack = append(ack, notice[replyHeader:]...)
		ack.zeros(requestHeader - len(ack))
		err := r.port.write(ack)
		if held = code == controlHold || held && code == controlPing; !held {
			r.sending.Unlock()
		}
		if err != nil {
			return err
		}
	}
}

// A descriptor blocks in the kernel, which is quicker than Go's poller.
type descriptor int

func (d descriptor) Read(p []byte) (int, error) {
	for {
		size, err := unix.Read(int(d), p)
		var st unix.Stat_t
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil || size > 0:
			return max(size, 0), err
		case unix.Fstat(int(d), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR:
			return 0, io.EOF
		default: // a port reads as empty while the host is not connected
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func (d descriptor) write(p []byte) error {
	for len(p) > 0 {
		size, err := unix.Write(int(d), p)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		p = p[max(size, 0):]
	}
	return nil
}
