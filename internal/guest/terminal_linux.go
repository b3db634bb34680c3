package guest

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// maxFlush is more reads than it takes to empty a pty. A job in the background can keep refilling one.
const maxFlush = 64

// A terminal is a pty of the sandbox's own.
type terminal struct {
	master *os.File
	raw    syscall.RawConn
	// slave is kept open, so that the master lasts through a program's closing and reopening it.
	slave  int
	shared bool

	mu                sync.Mutex // held from a read to its report, which keeps events in order
	buf               [1 + 16<<10]byte
	modes             protocol.Modes
	abandoned, closed bool
}

// openTerminal returns a pty and its slave's descriptor, which close releases.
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
		// The pty then neither echoes nor edits, and tells a master in packet mode of each new setting.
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

// abandon leaves the terminal to what its command left running, whose output goes nowhere. It is closed after the last of them.
func (t *terminal) abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.abandoned = true
	unix.Close(t.slave)
}

// foreground returns the process group that has the terminal, or 0.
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

// interleave starts to report the terminal's output. It returns a function that reports
// another event, after all the output that came before it.
func (t *terminal) interleave(report func(protocol.Event)) func(protocol.Event) {
	go func() {
		defer t.master.Close()
		// Read waits for the descriptor whenever the function returns false.
		for over := false; !over; {
			err := t.raw.Read(func(fd uintptr) bool {
				t.mu.Lock()
				defer t.mu.Unlock()
				passed := t.pass(int(fd), report)
				over = t.closed
				return passed || over
			})
			over = over || err != nil
		}
	}()
	return func(event protocol.Event) {
		t.mu.Lock()
		defer t.mu.Unlock()
		_ = t.raw.Control(func(fd uintptr) {
			for i := 0; i < maxFlush && t.pass(int(fd), report); i++ {
			}
		})
		report(event)
	}
}

// pass reports one packet, and returns false if there was none.
func (t *terminal) pass(master int, report func(protocol.Event)) bool {
	size, err := unix.Read(master, t.buf[:])
	switch {
	case errors.Is(err, unix.EINTR):
	case err != nil || size == 0:
		t.closed = t.abandoned && errors.Is(err, unix.EIO)
		return false
	case t.abandoned:
	case t.buf[0] == unix.TIOCPKT_DATA:
		report(protocol.Event{Output: t.buf[1:size]})
	case t.buf[0]&unix.TIOCPKT_IOCTL != 0 && t.shared:
		t.reportModes(master, report)
	}
	return true
}

func (t *terminal) reportModes(master int, report func(protocol.Event)) {
	settings, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return
	}
	if settings.Lflag&unix.EXTPROC == 0 { // `stty sane` clears it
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
