package console

import (
	"bytes"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// replyTimeout is how long a detach waits for the terminal's outstanding replies.
const replyTimeout = 2 * time.Second

// ErrDetached means that the user has detached, and left the command running.
var ErrDetached = errors.New("detached")

// detachKeys lists the ways in which a terminal sends Ctrl-\: as a plain byte, with xterm's modifyOtherKeys, and with
// kitty's keyboard protocol, where Caps Lock and Num Lock change the modifier number.
var detachKeys = [...]string{
	"\x1c", "\x1b[27;5;92~",
	"\x1b[92;5u", "\x1b[92;69u", "\x1b[92;133u", "\x1b[92;197u", "\x1b[92;5:1u", "\x1b[92;69:1u", "\x1b[92;133:1u", "\x1b[92;197:1u",
}

// A detachFilter passes keys to the command until it sees the detach key, and then closes pressed. It need not buffer,
// because a terminal sends each key in one piece.
type detachFilter struct {
	command io.Writer
	pressed chan struct{}
}

func (d detachFilter) Write(typed []byte) (int, error) {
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

// discardReplies stops the output, and consumes the terminal's outstanding replies to the command's queries, which the
// shell would otherwise read as typed input. A terminal replies in order, so all replies have arrived once it has
// answered one more query. Nothing else may be reading the keyboard.
func (t *terminal) discardReplies() {
	const query, answer = "\x1b[5n", "\x1b[0n"
	t.outputMu.Lock()
	defer t.outputMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if !t.modes.Queried() || t.saved == nil || !t.inForeground() {
		return
	}
	var answers pollReader
	var seen []byte
	buf := make([]byte, 4096)
	readUntilAnswer := func(fd int) bool {
		size, err := unix.Read(fd, buf)
		if size <= 0 {
			return shouldRetry(err)
		}
		seen = append(seen[max(len(seen)-len(answer), 0):], buf[:size]...)
		return !bytes.Contains(seen, []byte(answer))
	}
	if err := answers.start(t.keyboard, readUntilAnswer); err != nil {
		return
	}
	_, _ = rawWriter{t.screen}.Write([]byte(query))
	giveUp := time.AfterFunc(replyTimeout, answers.stop)
	answers.running.Wait()
	if giveUp.Stop() {
		answers.stop()
	}
}
