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

// retryInterval is how often a background job checks whether it is now in the foreground. No signal announces that.
const retryInterval = 50 * time.Millisecond

// A terminal is the user's terminal.
//
// If the command has it to itself, it is put in raw mode and the command gets every key. In a pipeline or in the
// background it is shared, perhaps with a pager. Then its settings change only as far as the command changes those of
// its own pty, and it is read only while no other program has changed them.
type terminal struct {
	keyboard, screen *os.File
	// opened holds the files that were opened here, and must be closed.
	opened []*os.File
	shared bool
	reader pollReader
	// outputMu is held while output is being written to the screen. It is taken before mu.
	outputMu sync.Mutex

	mu sync.Mutex
	// recorded holds what the command has drawn. notice is what paddock shows over that, or nil.
	recorded *replay.Screen
	notice   *replay.Notice
	// want holds the modes that the command has set on its pty.
	want protocol.Modes
	// saved holds the user's settings while the command's are in effect.
	saved *unix.Termios
	// released is true while the user has the terminal back: during a suspension, and at the end. closed is true once
	// no more output may be shown.
	released, closed bool
}

// findTerminal returns the terminal among the streams, or nil if there is none.
func findTerminal(streams Streams, kinds [3]protocol.Stream, infos [3]fs.FileInfo) (*terminal, error) {
	first := slices.Index(kinds[:], protocol.TTY)
	if first < 0 {
		return nil, nil
	}
	t := &terminal{keyboard: streams[first], screen: streams[first]}
	for _, i := range []int{2, 1} {
		if kinds[i] == protocol.TTY {
			t.screen = streams[i]
		}
		t.shared = t.shared || infos[i].Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
	}
	if first != 0 || t.screen == streams[0] {
		// Stdout may be open only for writing, and stdin only for reading, so /dev/tty is used for both.
		both, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
		if err == nil && t.isControlling() {
			t.keyboard, t.screen = both, both
			t.opened = []*os.File{both}
		} else if err == nil {
			both.Close()
		}
	}
	t.shared = t.shared || first != 0 || !t.inForeground()
	if _, err := t.settings(); err != nil {
		return nil, fmt.Errorf("reading the terminal's settings: %w", err)
	}
	t.recorded = replay.New(t.size())
	return t, nil
}

func (t *terminal) foregroundGroup() (group int, err error) {
	err = withFD(t.keyboard, func(fd int) (err error) {
		group, err = unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err
	})
	return int(int32(group)), err
}

func (t *terminal) isControlling() bool {
	_, err := t.foregroundGroup()
	return err == nil
}

// inForeground reports whether this process's job has the terminal. That is always so for a terminal other than the
// controlling one, which has no job control.
func (t *terminal) inForeground() bool {
	group, err := t.foregroundGroup()
	return err != nil || group == unix.Getpgrp()
}

func (t *terminal) settings() (settings *unix.Termios, err error) {
	err = withFD(t.keyboard, func(fd int) (err error) {
		settings, err = unix.IoctlGetTermios(fd, getSettings)
		return err
	})
	return settings, err
}

// apply changes the terminal's settings. It ignores errors: they occur only when the terminal is gone, and SIGHUP
// reports that.
func (t *terminal) apply(request uint, settings *unix.Termios) {
	_ = withFD(t.keyboard, func(fd int) error { return unix.IoctlSetTermios(fd, request, settings) })
}

func (t *terminal) size() (size protocol.Size) {
	_ = withFD(t.screen, func(fd int) error {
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

// acquire applies the settings that the command needs. It returns false if the job must first wait to be in the
// foreground.
func (t *terminal) acquire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = false
	needsNoChange := t.shared && t.want == protocol.Modes{}
	if needsNoChange && t.saved == nil {
		return true
	}
	if !t.inForeground() {
		return false
	}
	if needsNoChange {
		t.apply(setSettings, t.saved)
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
	t.apply(setSettings, t.commandSettings(*t.saved))
	return true
}

// commandSettings derives the command's settings from the user's: raw mode, or on a shared terminal only the modes that
// the command has set.
func (t *terminal) commandSettings(s unix.Termios) *unix.Termios {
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

// finish restores the terminal, and shows no more output. If the command is still running, the cursor may be anywhere
// in what it has drawn, so finish first moves to a clean line.
func (t *terminal) finish(stillRunning bool) {
	t.outputMu.Lock()
	defer t.outputMu.Unlock()
	t.mu.Lock()
	t.closed = true
	if stillRunning && !t.recorded.Modes().Alternate() && t.inForeground() {
		_, _ = rawWriter{t.screen}.Write([]byte("\x1b[m\r\n\x1b[J"))
	}
	t.mu.Unlock()
	t.restore()
}

// restore returns the terminal to the state in which the user had it.
func (t *terminal) restore() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released = true
	if !t.inForeground() {
		t.saved = nil
		return
	}
	if t.notice != nil {
		_, _ = rawWriter{t.screen}.Write(t.notice.Erase())
	}
	_, _ = rawWriter{t.screen}.Write(t.recorded.Modes().Undo())
	t.recorded, t.notice = replay.New(t.size()), nil
	if t.saved != nil {
		// The flush drops the terminal's replies to the command's queries, which the shell would read as typed input.
		t.apply(flushAndSetSettings, t.saved)
		t.saved = nil
	}
}

func (t *terminal) close() {
	t.reader.stop()
	for _, file := range t.opened {
		file.Close()
	}
}

// show writes the command's output to the screen, and records it. The output must have been filtered.
func (t *terminal) show(output []byte) {
	t.outputMu.Lock()
	defer t.outputMu.Unlock()
	t.mu.Lock()
	if t.closed { // The user has the terminal back.
		t.mu.Unlock()
		return
	}
	t.recorded.Write(output)
	if t.notice != nil {
		eraser := t.notice.Erase()
		t.notice.Follow(output)
		output = slices.Concat(eraser, output, t.notice.Draw())
	}
	if t.shared || t.saved == nil {
		// The pty inside has added the carriage returns that this terminal will add again.
		output = bytes.ReplaceAll(output, []byte("\r\n"), []byte("\n"))
	}
	t.mu.Unlock()
	_, _ = rawWriter{t.screen}.Write(output)
}

// sendKeys copies what is typed to the command.
func (t *terminal) sendKeys(command io.Writer) error {
	const endOfFile = 0x04
	buf := make([]byte, 4096)
	return t.reader.start(t.keyboard, func(fd int) bool {
		if !t.keysAreForCommand() {
			time.Sleep(retryInterval)
			return true
		}
		size, err := unix.Read(fd, buf)
		if shouldRetry(err) {
			return true
		}
		if err != nil {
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

// keysAreForCommand reports whether what is typed now is meant for the command. On a shared terminal it is not while
// another program, such as a pager, has turned off line editing or echo.
func (t *terminal) keysAreForCommand() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released || !t.inForeground() {
		return false
	}
	settings, err := t.settings()
	if t.saved != nil || err != nil {
		return true
	}
	const cooked = unix.ICANON | unix.ECHO
	return t.shared && settings.Lflag&cooked == cooked
}

// HasKeyboard reports whether this process is in the terminal's foreground job, which receives Ctrl-C.
func HasKeyboard() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	return (&terminal{keyboard: tty}).inForeground()
}
