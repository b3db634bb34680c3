package console

import (
	"bytes"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// replyTimeout is how long a detach waits for the terminal's outstanding replies.
const replyTimeout = 2 * time.Second

// ErrDetached means that the user has detached, and left the command running.
var ErrDetached = errors.New("detached")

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
	if !t.recorded.Modes().Queried() || t.saved == nil || !t.inForeground() {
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
