package console

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNoTerminal means that there is no terminal on which to ask the user.
var ErrNoTerminal = errors.New("there is no terminal to ask on")

// maxAnswer is the length of the longest line that a terminal accepts.
const maxAnswer = 4096

// Confirm shows a question on the user's terminal, and reports whether the answer is y or yes. Neither piped input nor
// anything typed before the question can answer it.
func Confirm(question string) (bool, error) {
	if !isTerminal(os.Stdin) && !isTerminal(os.Stderr) {
		return false, ErrNoTerminal
	}
	keys, screen := os.Stdin, os.Stdin
	if tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
		defer tty.Close()
		keys, screen = tty, tty
	} else if isTerminal(os.Stderr) {
		screen = os.Stderr
	}
	t := &terminal{keyboard: keys}
	settings, err := t.settings()
	if err != nil || !t.inForeground() {
		return false, ErrNoTerminal
	}
	// Applying the same settings with a flush discards what was typed ahead.
	t.apply(flushAndSetSettings, settings)
	if _, err := screen.WriteString(question + " [y/N] "); err != nil {
		return false, err
	}
	var answer []byte
	key := make([]byte, 1)
	rawMode := settings.Lflag&unix.ICANON == 0
	for len(answer) < maxAnswer {
		if _, err := keys.Read(key); err != nil {
			_, _ = screen.WriteString("\n")
			return false, nil
		}
		if key[0] == '\n' || (rawMode && key[0] == '\r') {
			break
		}
		answer = append(answer, key[0])
	}
	word := strings.ToLower(strings.TrimSpace(string(answer)))
	return word == "y" || word == "yes", nil
}
