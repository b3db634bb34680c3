package console

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNoTerminal reports that there is nobody to ask.
var ErrNoTerminal = errors.New("there is no terminal to ask on")

// maxAnswer is the longest line that a terminal lets one type.
const maxAnswer = 4096

// Confirm shows a question on the user's terminal, and reports whether the answer is y or yes.
// Neither a pipe nor what was typed before the question can answer it.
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
	t := &terminal{keys: keys}
	settings, err := t.settings()
	if err != nil || !t.inForeground() {
		return false, ErrNoTerminal
	}
	t.set(flushAndSetSettings, settings)
	if _, err := screen.WriteString(question + " [y/N] "); err != nil {
		return false, err
	}
	var answer []byte
	for key := make([]byte, 1); len(answer) < maxAnswer; answer = append(answer, key[0]) {
		if _, err := keys.Read(key); err != nil {
			_, _ = screen.WriteString("\n")
			return false, nil
		} else if key[0] == '\n' || key[0] == '\r' && settings.Lflag&unix.ICANON == 0 {
			break
		}
	}
	word := strings.ToLower(strings.TrimSpace(string(answer)))
	return word == "y" || word == "yes", nil
}
