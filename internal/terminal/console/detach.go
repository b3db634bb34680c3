package console

import (
	"bytes"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// answerPatience is how long a terminal is given to catch up at a detach.
const answerPatience = 2 * time.Second

// ErrDetached reports that the user has left a command running.
var ErrDetached = errors.New("detached")

// detachKeys is Ctrl-\ as a terminal sends it: plainly, by xterm's modifyOtherKeys, and by
// kitty's keyboard protocol, where Caps Lock and Num Lock add to the modifiers.
var detachKeys = [...]string{
	"\x1c", "\x1b[27;5;92~",
	"\x1b[92;5u", "\x1b[92;69u", "\x1b[92;133u", "\x1b[92;197u", "\x1b[92;5:1u", "\x1b[92;69:1u", "\x1b[92;133:1u", "\x1b[92;197:1u",
}

// detacher passes keys on, up to the detach key. A terminal sends a key in one piece.
type detacher struct {
	command io.Writer
	pressed chan struct{}
}

func (d detacher) Write(typed []byte) (int, error) {
	for _, key := range detachKeys {
		if at := bytes.Index(typed, []byte(key)); at >= 0 {
			if at > 0 {
				_, _ = d.command.Write(typed[:at])
			}
			close(d.pressed)
			return at, ErrDetached
		}
	}
	return d.command.Write(typed)
}

// dropAnswers ends the output, and takes in the answers to the command's queries that are still on their way, which
// the shell would take for typing. A terminal answers in order, so they have all come when one more query is answered.
// Nothing else may be reading the keys.
func (t *terminal) dropAnswers() {
	const query, answer = "\x1b[5n", "\x1b[0n"
	t.showing.Lock()
	defer t.showing.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if !t.modes.Asked() || t.saved == nil || !t.inForeground() {
		return
	}
	var answers reader
	var seen []byte
	buf := make([]byte, 4096)
	if err := answers.start(t.keys, func(fd int) bool {
		size, err := unix.Read(fd, buf)
		if size <= 0 {
			return again(err)
		}
		seen = append(seen[max(len(seen)-len(answer), 0):], buf[:size]...)
		return !bytes.Contains(seen, []byte(answer))
	}); err != nil {
		return
	}
	_, _ = descriptor{t.screen}.Write([]byte(query))
	giveUp := time.AfterFunc(answerPatience, answers.stop)
	if answers.running.Wait(); giveUp.Stop() {
		answers.stop()
	}
}
