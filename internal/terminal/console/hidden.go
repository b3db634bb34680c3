package console

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// Interrupted is the error of a prompt that a signal ended.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return i.Signal.String() }

// AskHidden reads a line from stdin without showing it, or fails with ErrNoTerminal.
// However it ends, the terminal is as it was, and no more of what was pasted is left for the shell.
func AskHidden(prompt string) (string, error) {
	t := &terminal{keys: os.Stdin}
	saved, err := t.settings()
	if err != nil {
		return "", ErrNoTerminal
	}
	hidden := *saved
	hidden.Lflag = hidden.Lflag&^unix.ECHO | unix.ICANON | unix.ISIG
	hidden.Iflag |= unix.ICRNL
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGCONT)
	defer signal.Stop(signals)
	t.set(flushAndSetSettings, &hidden)
	defer t.set(flushAndSetSettings, saved)
	_, _ = os.Stderr.WriteString(prompt)
	defer func() { _, _ = os.Stderr.WriteString("\n") }()

	line, done := make([]byte, maxAnswer), make(chan error, 1)
	go func() {
		n, err := os.Stdin.Read(line)
		line = line[:n]
		done <- err
	}()
	for {
		select {
		case s := <-signals:
			if s != syscall.SIGCONT {
				return "", Interrupted{s.(syscall.Signal)}
			}
			t.set(setSettings, &hidden) // the shell turned echo on while the job was stopped
		case err := <-done:
			if len(line) == maxAnswer {
				return "", errors.New("that is more than a terminal passes on in one line")
			} else if errors.Is(err, io.EOF) {
				err = nil
			}
			return string(line), err
		}
	}
}
