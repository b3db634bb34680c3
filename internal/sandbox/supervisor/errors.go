package supervisor

import (
	"errors"
	"os/exec"
	"slices"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

var (
	// ErrNotRunning reports a sandbox that has no supervisor, or one that is on its way out.
	ErrNotRunning = errors.New("is not running")
	// ErrIncompatible reports a supervisor that another build of paddock started.
	ErrIncompatible = errors.New("was started by an incompatible build of paddock")
	// ErrDiffers reports a sandbox that runs with other settings than those asked for.
	ErrDiffers = errors.New("is running")
	// ErrNoSession reports that there is nothing to attach to.
	ErrNoSession = errors.New("has no agent or shell to attach to")
	// ErrTakenOver ends the attachment of a terminal when another attaches.
	ErrTakenOver = errors.New("another terminal has attached")
)

// errorsByName lists the errors that errors.Is still finds on the client's side of the socket.
// A client ignores a name that it does not know, so adding one needs no new version of the protocol.
func errorsByName() map[string]error {
	return map[string]error{
		"not_running":    ErrNotRunning,
		"differs":        ErrDiffers,
		"no_session":     ErrNoSession,
		"taken_over":     ErrTakenOver,
		"untrusted":      config.ErrUntrusted,
		"unavailable":    wall.ErrUnavailable,
		"timeout":        sandbox.ErrTimeout,
		"asleep":         sandbox.ErrAsleep,
		"not_found":      protocol.ErrNotFound,
		"not_executable": protocol.ErrNotExecutable,
		"not_on_path":    exec.ErrNotFound,
		"no_space":       syscall.ENOSPC,
		"over_quota":     syscall.EDQUOT,
	}
}

// A failure is an error on its way to a client.
type failure struct {
	Text, Hint string
	// Names has each key of errorsByName that the error matches.
	Names []string
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: err.Error(), Hint: msg.Hint(err)}
	for name, known := range errorsByName() {
		if errors.Is(err, known) {
			f.Names = append(f.Names, name)
		}
	}
	return f
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Is(target error) bool {
	return slices.ContainsFunc(f.Names, func(name string) bool { return errorsByName()[name] == target })
}

func (f *failure) err() error {
	if f == nil {
		return nil
	}
	return msg.WithHint(f, f.Hint)
}
