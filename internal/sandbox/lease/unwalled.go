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

// unwalled runs each command as `paddock run --level none` does. There is nothing to keep running in between.
type unwalled struct {
	opener supervisor.Opener

	mu      sync.Mutex
	closed  bool
	drained map[*os.File]bool
	busy    sync.WaitGroup
}

// enter counts work that Close waits for, unless that has been called. It calls also under the lock.
func (u *unwalled) enter(also func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		u.busy.Add(1)
		also()
	}
	return !u.closed
}

func (u *unwalled) Run(ctx context.Context, job supervisor.Job, pipes []*os.File) (status int, notes []string, err error) {
	defer protocol.CloseFiles(pipes)
	if !u.enter(func() {}) {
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
	} else if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil, nil
	}
	return 0, nil, err
}

// Drain reads on until Close.
func (u *unwalled) Drain(pipe *os.File) {
	if !u.enter(func() { u.drained[pipe] = true }) {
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

func (u *unwalled) Describe(ctx context.Context) (string, error) {
	o, _, err := supervisor.Wrap{Opener: u.opener, Unwalled: true}.Resolve()
	if err != nil {
		return "", err
	}
	return o.Describe(ctx)
}

func (*unwalled) Over() bool { return false }

func (u *unwalled) Close() ([]string, error) {
	u.mu.Lock()
	u.closed = true
	for pipe := range u.drained {
		pipe.Close()
	}
	u.mu.Unlock()
	u.busy.Wait()
	return nil, nil
}
