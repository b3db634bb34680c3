package guest

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// maxFlushReads is more reads than it takes to empty a pty. The limit is needed because a background job can keep
// refilling the pty.
const maxFlushReads = 64

// A terminal is a pty that belongs to the sandbox.
type terminal struct {
	master *os.File
	raw    syscall.RawConn
	// slave is kept open so that the master stays usable while a program closes and reopens its terminal.
	slave  int
	shared bool

	// mu is held from a read until its event has been reported, which keeps events in order.
	mu sync.Mutex
	// buf holds one packet: a status byte, and then the data.
	buf   [1 + 16<<10]byte
	modes protocol.Modes
	// detached is set when the command has exited, and closed when nothing has the slave open any more.
	detached, closed bool
}

// openTerminal opens a pty, and also returns the descriptor of its slave. The terminal's close method releases both.
func openTerminal(want protocol.Terminal) (*terminal, int, error) {
	master, err := unix.Open("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, -1, err
	}
	t := &terminal{master: os.NewFile(uintptr(master), "pty"), slave: -1, shared: want.Shared}
	if err := t.prepare(master, want); err != nil {
		t.close()
		return nil, -1, err
	}
	return t, t.slave, nil
}

// prepare opens the slave, applies the requested settings, and puts the master in packet mode.
func (t *terminal) prepare(master int, want protocol.Terminal) (err error) {
	if t.raw, err = t.master.SyscallConn(); err != nil {
		return err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
	if errno != 0 {
		return errno
	}
	t.slave = int(slave)
	settings, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	settings.Cc[unix.VERASE] = want.Erase
	if want.Shared {
		// With EXTPROC the pty does no echo or line editing, and it tells a master in packet mode about each change of
		// its settings.
		settings.Lflag |= unix.EXTPROC
	}
	return errors.Join(
		unix.IoctlSetTermios(master, unix.TCSETS, settings),
		unix.IoctlSetPointerInt(master, unix.TIOCPKT, 1),
		t.resize(want.Size),
	)
}

func (t *terminal) close() {
	t.master.Close()
	unix.Close(t.slave)
}

// detach leaves the terminal to any processes that the command left running, and discards their output. The master is
// closed after the last of them has closed the slave.
func (t *terminal) detach() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.detached = true
	unix.Close(t.slave)
}

// foreground returns the terminal's foreground process group, or 0 if that is not known.
func (t *terminal) foreground() (group int) {
	_ = t.raw.Control(func(fd uintptr) {
		if id, err := unix.IoctlGetUint32(int(fd), unix.TIOCGPGRP); err == nil {
			group = int(id)
		}
	})
	return group
}

func (t *terminal) resize(size protocol.Size) (err error) {
	window := &unix.Winsize{Row: size.Rows, Col: size.Cols, Xpixel: size.Width, Ypixel: size.Height}
	closed := t.raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, window) })
	return errors.Join(closed, err)
}

// startOutput starts reporting the terminal's output in the background. It returns a function for reporting other
// events, which first flushes the output that came before them.
func (t *terminal) startOutput(report func(protocol.Event)) func(protocol.Event) {
	go func() {
		defer t.master.Close()
		// RawConn.Read waits for the descriptor to become readable whenever the callback returns false.
		for done := false; !done; {
			err := t.raw.Read(func(fd uintptr) bool {
				t.mu.Lock()
				defer t.mu.Unlock()
				forwarded := t.forwardPacket(int(fd), report)
				done = t.closed
				return forwarded || done
			})
			done = done || err != nil
		}
	}()
	return func(event protocol.Event) {
		t.mu.Lock()
		defer t.mu.Unlock()
		_ = t.raw.Control(func(fd uintptr) {
			for range maxFlushReads {
				if !t.forwardPacket(int(fd), report) {
					break
				}
			}
		})
		report(event)
	}
}

// forwardPacket reads one packet from the master and reports it. It returns false if there was none to read.
func (t *terminal) forwardPacket(master int, report func(protocol.Event)) bool {
	size, err := unix.Read(master, t.buf[:])
	switch {
	case errors.Is(err, unix.EINTR):
	case err != nil || size == 0:
		t.closed = t.detached && errors.Is(err, unix.EIO)
		return false
	case t.detached:
	case t.buf[0] == unix.TIOCPKT_DATA:
		report(protocol.Event{Output: t.buf[1:size]})
	case t.buf[0]&unix.TIOCPKT_IOCTL != 0 && t.shared:
		t.reportModes(master, report)
	}
	return true
}

// reportModes reports the terminal's modes if they have changed.
func (t *terminal) reportModes(master int, report func(protocol.Event)) {
	settings, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return
	}
	if settings.Lflag&unix.EXTPROC == 0 { // `stty sane` clears the flag.
		settings.Lflag |= unix.EXTPROC
		_ = unix.IoctlSetTermios(master, unix.TCSETS, settings)
	}
	modes := protocol.Modes{
		NoLines:   settings.Lflag&unix.ICANON == 0,
		NoEcho:    settings.Lflag&unix.ECHO == 0,
		NoSignals: settings.Lflag&unix.ISIG == 0,
		NoReturn:  settings.Iflag&unix.ICRNL == 0,
	}
	if modes != t.modes {
		t.modes = modes
		report(protocol.Event{Modes: &modes})
	}
}
