package local

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// FirstExtra is the descriptor of the first of the extra files.
const FirstExtra = 5

// maxLastWords bounds what is read of a guest's own error output.
const maxLastWords = 512

// Capabilities are what a guest needs to build a sandbox. They count only in its own namespaces.
func Capabilities() map[string]uintptr {
	return map[string]uintptr{
		"CAP_SYS_ADMIN": unix.CAP_SYS_ADMIN, "CAP_NET_ADMIN": unix.CAP_NET_ADMIN, "CAP_NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
		"CAP_SETPCAP": unix.CAP_SETPCAP, "CAP_DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE,
	}
}

// A ForkError is the kernel's refusal to start the program.
type ForkError struct{ error }

func (e ForkError) Unwrap() error { return e.error }

// Process is the guest, or a program that starts it. It is a wall.Enclosure for the first.
type Process struct {
	conn   protocol.Conn
	pid    int
	stderr *os.File
}

// Start starts a program in a session of its own, with none of the user's environment or streams.
func Start(path string, argv []string, extra []*os.File, sys syscall.SysProcAttr) (*Process, error) {
	var ours, theirs [3]int // the guest's stderr, and the two parts of the link
	for i, kind := range []int{unix.SOCK_STREAM, unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
		pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			closeAll(ours[:i])
			return nil, fmt.Errorf("making the link: %w", err)
		}
		ours[i], theirs[i] = pair[0], pair[1]
		defer unix.Close(theirs[i])
	}
	stderr := uintptr(theirs[0])
	files := []uintptr{stderr, stderr, stderr, uintptr(theirs[1]), uintptr(theirs[2])}
	for _, file := range extra {
		files = append(files, file.Fd())
	}
	sys.Setsid = true
	// The guest needs few threads on any machine.
	pid, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{Dir: "/", Env: []string{"GOMAXPROCS=2"}, Files: files, Sys: &sys})
	if err != nil {
		closeAll(ours[:])
		return nil, ForkError{err}
	}
	p := &Process{pid: pid, stderr: os.NewFile(uintptr(ours[0]), "guest")}
	if p.conn, err = protocol.FromSockets(ours[1], ours[2]); err != nil {
		return nil, errors.Join(err, p.Destroy(true))
	}
	return p, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}

// Link returns the host's end.
func (p *Process) Link() protocol.Conn { return p.conn }

// PID is the process's id on the host.
func (p *Process) PID() int { return p.pid }

// LastWords returns, once, the escaped first line of what a process that has ended wrote.
func (p *Process) LastWords() string {
	_ = p.stderr.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	words, _ := io.ReadAll(io.LimitReader(p.stderr, maxLastWords))
	line, _, _ := strings.Cut(string(words), "\n")
	return msg.Escape(line)
}

// Explain adds the guest's last words to a lost link.
func (p *Process) Explain(err error) error {
	switch {
	case errors.Is(err, protocol.ErrUnsupported):
		return fmt.Errorf("%w: %w", wall.ErrUnavailable, err)
	case errors.Is(err, protocol.ErrLost):
		if words := p.LastWords(); words != "" {
			err = fmt.Errorf("%w; the guest said: %s", err, words)
		}
		return msg.WithHint(err, "if nobody killed "+guest.Name+", look for a lack of memory in the kernel's log")
	}
	return err
}

// Destroy kills by id, which cannot pass to another process before this one is reaped, here.
// It kills the group: a child that bubblewrap has just made would wait for its parent for ever.
func (p *Process) Destroy(wait bool) error {
	err := unix.Kill(-p.pid, unix.SIGKILL)
	p.Reap(wait)
	return err
}

// Reap lets go of a process that is ending. Waiting takes long, as a guest's end includes the kernel's clearing of the namespaces.
func (p *Process) Reap(wait bool) {
	p.stderr.Close()
	reap := func() {
		for {
			if _, err := unix.Wait4(p.pid, nil, 0, nil); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}
	if wait {
		reap()
	} else {
		go reap()
	}
}
