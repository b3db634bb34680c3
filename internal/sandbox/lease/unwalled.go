package lease

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
)

// An unwalledRunner runs each command as `paddock run --level none` does. Nothing keeps running between commands.
type unwalledRunner struct {
	opener supervisor.Opener

	mu      sync.Mutex
	closed  bool
	drained map[*os.File]bool
	busy    sync.WaitGroup
}

// beginWork counts work that Close must wait for, and calls underLock with mu held. It returns false, and does neither,
// if Close has been called.
func (u *unwalledRunner) beginWork(underLock func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		u.busy.Add(1)
		underLock()
	}
	return !u.closed
}

func (u *unwalledRunner) Run(ctx context.Context, job supervisor.Job, pipes []*os.File) (status int, notes []string, err error) {
	defer protocol.CloseFiles(pipes)
	if ok := u.beginWork(func() {}); !ok {
		return 0, nil, errClosed()
	}
	defer u.busy.Done()
	failed := make(chan error, 1)
	cmd, err := supervisor.Wrap{Opener: u.opener, Job: job, Unwalled: true, Failed: func(err error) { failed <- err }}.Command(ctx)
	if err != nil {
		return 0, nil, err
	}
	if job.Stdio[0] == protocol.Pipe {
		cmd.Stdin = pipes[0]
	}
	cmd.Stdout, cmd.Stderr = pipes[len(pipes)-2], pipes[len(pipes)-1]
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	protocol.CloseFiles(pipes)
	err = cmd.Wait()
	if len(failed) > 0 {
		return 0, nil, <-failed
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil, nil
	}
	return 0, nil, err
}

// Drain reads and discards from pipe in the background, until its end or until Close.
func (u *unwalledRunner) Drain(pipe *os.File) {
	if ok := u.beginWork(func() { u.drained[pipe] = true }); !ok {
		pipe.Close()
		return
	}
	go func() {
		defer u.busy.Done()
		_, _ = io.Copy(io.Discard, pipe)
		pipe.Close()
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.drained, pipe)
	}()
}

func (u *unwalledRunner) Describe(ctx context.Context) (string, error) {
	o, _, err := supervisor.Wrap{Opener: u.opener, Unwalled: true}.Resolve()
	if err != nil {
		return "", err
	}
	return o.Describe(ctx)
}

func (*unwalledRunner) Over() bool { return false }

func (u *unwalledRunner) Close() ([]string, error) {
	u.mu.Lock()
	u.closed = true
	for pipe := range u.drained {
		pipe.Close()
	}
	u.mu.Unlock()
	u.busy.Wait()
	return nil, nil
}
