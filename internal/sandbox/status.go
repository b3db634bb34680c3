package sandbox

import (
	"errors"
	"os/exec"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// The exit statuses that are paddock's own. Any other is the command's.
const (
	statusTimeout       = 124
	statusFailure       = 125
	statusNotExecutable = 126
	statusNotFound      = 127 // env and the dynamic loader end so too
)

// StatusOf returns the exit status that stands for an error.
func StatusOf(err error) int {
	switch {
	case errors.Is(err, ErrTimeout):
		return statusTimeout
	case errors.Is(err, protocol.ErrNotExecutable):
		return statusNotExecutable
	case errors.Is(err, protocol.ErrNotFound), errors.Is(err, exec.ErrNotFound):
		return statusNotFound
	}
	return statusFailure
}
