package console

import (
	"bytes"
	"errors"
	"io"
)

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
