package paddock

import (
	"context"
	"errors"
	"os/exec"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// These are for [errors.Is]. The error itself gives the cause, and in parentheses what to do about it.
// A program that is not there is [exec.ErrNotFound], and files fail as in package [io/fs].
var (
	// ErrUnavailable means that this machine cannot build the wall.
	ErrUnavailable = errors.New("paddock: the wall is not available")
	// ErrUntrusted means that the user has not trusted a project's paddock.mod as it is now.
	ErrUntrusted = errors.New("paddock: the project's settings are not trusted")
	// ErrConflict means that the sandbox is there already, and cannot be given what the Config asks for.
	ErrConflict = errors.New("paddock: the sandbox has other settings")
	// ErrTimeout means that a command was killed when its Timeout had passed.
	ErrTimeout = errors.New("paddock: the command timed out")
	// ErrStopped means that the Sandbox was closed, or has been stopped from outside.
	ErrStopped = errors.New("paddock: the sandbox has stopped")
)

// A failure is an internal error, as the caller gets it.
type failure struct{ cause error }

// public leaves a context's error as it is, since callers compare those.
func public(err error) error {
	if err == nil || err == context.Canceled || err == context.DeadlineExceeded { //nolint:errorlint // only a bare one
		return err
	}
	return failure{err}
}

func (f failure) Error() string {
	if next := msg.Hint(f.cause); next != "" {
		return "paddock: " + f.cause.Error() + " (" + next + ")"
	}
	return "paddock: " + f.cause.Error()
}

func (f failure) Unwrap() error { return f.cause }

func (f failure) Is(target error) bool {
	for _, same := range [][2]error{
		{ErrUnavailable, wall.ErrUnavailable}, {ErrUntrusted, config.ErrUntrusted}, {ErrConflict, supervisor.ErrDiffers},
		{ErrTimeout, sandbox.ErrTimeout}, {ErrStopped, supervisor.ErrNotRunning}, {exec.ErrNotFound, protocol.ErrNotFound},
	} {
		if target == same[0] {
			return errors.Is(f.cause, same[1])
		}
	}
	return false
}

type conflict struct{ error }

func (conflict) Is(target error) bool { return target == supervisor.ErrDiffers }
