package console

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
)

// retryInterval is how often a job that does not have the terminal looks whether it has it now.
// Nothing announces that.
const retryInterval = 50 * time.Millisecond

// terminal is the user's terminal.
//
// A command that has it to itself gets every key, through raw mode. In a pipeline or in the background
// it is shared, perhaps with a pager. Then it is switched only as far as the command switches its own
// pty, and read only while nobody else has switched it.
type terminal struct {
	keys, screen *os.File
	opened       []*os.File
	shared       bool
	reader       reader
	modes        replay.Modes
	// showing is held while output is on its way to the screen.
	showing sync.Mutex

	mu   sync.Mutex
	want protocol.Modes
	// saved holds the user's settings while others are in force.
	saved *unix.Termios
	// away is set while the job is suspended, and for good at the end.
	away, closed bool
}

// findTerminal returns nil if no stream is a terminal.
func findTerminal(streams Streams, kinds [3]protocol.Stream, infos [3]fs.FileInfo) (*terminal, error) {
	first := slices.Index(kinds[:], protocol.TTY)
	if first < 0 {
		return nil, nil
	}
	t := &terminal{keys: streams[first], screen: streams[first]}
	for _, i := range []int{2, 1} {
		if kinds[i] == protocol.TTY {
			t.screen = streams[i]
		}
		t.shared = t.shared || infos[i].Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
	}
	if first != 0 || t.screen == streams[0] {
		// Stdout may be open for writing alone, and stdin for reading.
		if both, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil && t.isControlling() {
			t.keys, t.screen, t.opened = both, both, []*os.File{both}
		} else if err == nil {
			both.Close()
		}
	}
	t.shared = t.shared || first != 0 || !t.inForeground()
	if _, err := t.settings(); err != nil {
		return nil, fmt.Errorf("reading the terminal's settings: %w", err)
	}
	return t, nil
}

func (t *terminal) foregroundGroup() (group int, err error) {
	err = control(t.keys, func(fd int) (err error) {
		group, err = unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err
	})
	return int(int32(group)), err
}

func (t *terminal) isControlling() bool {
	_, err := t.foregroundGroup()
	return err == nil
}

// inForeground also holds for a terminal that is not the controlling one, where there is no job control.
func (t *terminal) inForeground() bool {
	group, err := t.foregroundGroup()
	return err != nil || group == unix.Getpgrp()
}

func (t *terminal) settings() (settings *unix.Termios, err error) {
	err = control(t.keys, func(fd int) (err error) {
		settings, err = unix.IoctlGetTermios(fd, getSettings)
		return err
	})
	return settings, err
}

// set fails only on a terminal that is gone, and SIGHUP reports that.
func (t *terminal) set(request uint, settings *unix.Termios) {
	_ = control(t.keys, func(fd int) error { return unix.IoctlSetTermios(fd, request, settings) })
}

func (t *terminal) size() (size protocol.Size) {
	_ = control(t.screen, func(fd int) error {
		window, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ)
		if err == nil {
			size = protocol.Size{Rows: window.Row, Cols: window.Col, Width: window.Xpixel, Height: window.Ypixel}
		}
		return err
	})
	return size
}

func (t *terminal) describe() *protocol.Terminal {
	described := &protocol.Terminal{Size: t.size(), Erase: 0x7f, Shared: t.shared}
	if settings, err := t.settings(); err == nil {
		described.Erase = settings.Cc[unix.VERASE]
	}
	return described
}

// take puts the settings that the command needs in force. It returns false if the job must wait for the foreground.
func (t *terminal) take() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.away = false
	plain := t.shared && t.want == protocol.Modes{}
	if plain && t.saved == nil {
		return true
	} else if !t.inForeground() {
		return false
	}
	if plain {
		t.set(setSettings, t.saved)
		t.saved = nil
		return true
	}
	if t.saved == nil {
		var err error
		if t.saved, err = t.settings(); err != nil {
			t.saved = nil
			return true
		}
	}
	t.set(setSettings, t.switched(*t.saved))
	return true
}

func (t *terminal) switched(s unix.Termios) *unix.Termios {
	if !t.shared || t.want.NoLines {
		s.Lflag &^= unix.ICANON | unix.IEXTEN
		s.Cc[unix.VMIN], s.Cc[unix.VTIME] = 1, 0
	}
	if !t.shared || t.want.NoEcho {
		s.Lflag &^= unix.ECHO | unix.ECHONL
	}
	if !t.shared || t.want.NoSignals {
		s.Lflag &^= unix.ISIG
		s.Iflag &^= unix.IXON | unix.BRKINT
	}
	if !t.shared || t.want.NoReturn {
		s.Iflag &^= unix.ICRNL | unix.INLCR | unix.IGNCR | unix.ISTRIP
	}
	if !t.shared {
		s.Oflag &^= unix.OPOST
	}
	return &s
}

func (t *terminal) setModes(modes protocol.Modes) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.want = modes
}

// leave is giveBack for good. With midway, the cursor may be anywhere in what the command has drawn.
func (t *terminal) leave(midway bool) {
	t.showing.Lock()
	defer t.showing.Unlock()
	t.mu.Lock()
	t.closed = true
	if midway && !t.modes.Alternate() && t.inForeground() {
		_, _ = descriptor{t.screen}.Write([]byte("\x1b[m\r\n\x1b[J"))
	}
	t.mu.Unlock()
	t.giveBack()
}

// giveBack returns the terminal to the state in which the user had it.
func (t *terminal) giveBack() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.away = true
	if !t.inForeground() {
		t.saved = nil
		return
	}
	_, _ = descriptor{t.screen}.Write(t.modes.Undo())
	if t.saved != nil {
		// The flush drops the terminal's answers to the command's queries, which the shell would take for typing.
		t.set(flushAndSetSettings, t.saved)
		t.saved = nil
	}
}

func (t *terminal) close() {
	t.reader.stop()
	for _, file := range t.opened {
		file.Close()
	}
}

func (t *terminal) show(output []byte) {
	t.showing.Lock()
	defer t.showing.Unlock()
	t.mu.Lock()
	if t.closed { // the terminal is the user's again
		t.mu.Unlock()
		return
	}
	t.modes.Write(output)
	if t.shared || t.saved == nil {
		// The pty inside has added the carriage returns that this terminal will add again.
		output = bytes.ReplaceAll(output, []byte("\r\n"), []byte("\n"))
	}
	t.mu.Unlock()
	_, _ = descriptor{t.screen}.Write(output)
}

// sendKeys copies what is typed to the command.
func (t *terminal) sendKeys(command io.Writer) error {
	const endOfFile = 0x04
	buf := make([]byte, 4096)
	return t.reader.start(t.keys, func(fd int) bool {
		if !t.ours() {
			time.Sleep(retryInterval)
			return true
		}
		size, err := unix.Read(fd, buf)
		if again(err) {
			return true
		} else if err != nil {
			return false
		}
		if size == 0 { // Ctrl-D at the start of a line, or a hangup
			if _, err := t.settings(); err != nil {
				return false
			}
			buf[0], size = endOfFile, 1
		}
		_, err = command.Write(buf[:size])
		return err == nil
	})
}

// ours reports whether what is being typed is meant for the command.
func (t *terminal) ours() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.away || !t.inForeground() {
		return false
	}
	settings, err := t.settings()
	const plain = unix.ICANON | unix.ECHO
	return t.saved != nil || err != nil || t.shared && settings.Lflag&plain == plain
}

// HasKeyboard reports whether this process's job is the one that Ctrl-C goes to.
func HasKeyboard() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	return (&terminal{keys: tty}).inForeground()
}
