package console

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// Interrupted is the error for a prompt that a signal ended.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return i.Signal.String() }

// AskHidden reads a line from stdin without echo, or fails with ErrNoTerminal. However it ends, it restores the
// terminal, and discards any further pasted input so that the shell does not get it.
func AskHidden(prompt string) (string, error) {
	t := &terminal{keyboard: os.Stdin}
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
	t.apply(flushAndSetSettings, &hidden)
	defer t.apply(flushAndSetSettings, saved)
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
			t.apply(setSettings, &hidden) // The shell turned echo on while the job was stopped.
		case err := <-done:
			if len(line) == maxAnswer {
				return "", errors.New("that is more than a terminal passes on in one line")
			}
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return string(line), err
		}
	}
}
