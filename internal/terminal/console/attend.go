package console

import (
	"context"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// Process is the command, as link.Process provides it.
type Process interface {
	io.Writer
	Next() (protocol.Event, error)
	Signal(context.Context, protocol.Signal) error
	Resize(context.Context, protocol.Size) error
}

// Job is all that stands still while the user has paddock suspended.
type Job interface {
	Pause(context.Context) error
	Resume(context.Context) error
}

// CatchSignals keeps signals for the command from here on. It comes before Attend.
func (c *Console) CatchSignals() {
	c.signals = make(chan os.Signal, 16)
	var caught []os.Signal
	if c.terminal != nil {
		caught = append(caught, unix.SIGWINCH)
	}
	for _, s := range protocol.Signals() {
		if !signal.Ignored(s) { // as under nohup
			caught = append(caught, s)
		}
	}
	signal.Notify(c.signals, caught...)
}

func (c *Console) releaseSignals() {
	if c.signals != nil {
		signal.Stop(c.signals)
	}
}

// Attend serves a started command until it exits, and returns its status.
func (c *Console) Attend(ctx context.Context, process Process, job Job) (_ int, err error) {
	c.release()
	if c.input != nil {
		if err := c.input.start(); err != nil {
			return 0, err
		}
	}
	// retry ticks while the terminal is wanted, but is another job's.
	var retry <-chan time.Time
	take := func() {
		if retry = nil; c.terminal != nil && !c.terminal.take() {
			retry = time.After(retryInterval)
		}
	}
	var typing io.Writer = process
	detached := make(chan struct{})
	if c.Detachable {
		typing = detacher{process, detached}
	}
	if take(); c.terminal != nil {
		defer func() { c.terminal.leave(c.Detachable && err != nil) }()
		if err := c.terminal.sendKeys(typing); err != nil {
			return 0, err
		}
	}

	done := make(chan struct{})
	defer close(done)
	events, failed := c.follow(process, done)
	for {
		var err error
		select {
		case err = <-failed:
		case <-detached:
			c.terminal.dropAnswers()
			return 0, ErrDetached
		case <-retry:
			take()
		case s := <-c.signals:
			err = c.pass(ctx, s, process, job)
		case event := <-events:
			switch {
			case event.Exit != nil:
				return int(*event.Exit), nil
			case c.terminal == nil:
			case event.Modes != nil:
				c.terminal.setModes(*event.Modes)
				take()
			case event.Stopped:
				c.terminal.giveBack()
				if err = suspend(ctx, job, take); err == nil {
					err = process.Resize(ctx, c.terminal.size())
				}
			}
		}
		if err != nil {
			return 0, err
		}
	}
}

// follow shows the command's output and passes its other events on. Signals still get through when the screen blocks.
func (c *Console) follow(process Process, done <-chan struct{}) (<-chan protocol.Event, <-chan error) {
	events, failed := make(chan protocol.Event), make(chan error, 1)
	go func() {
		for {
			event, err := process.Next()
			if err != nil {
				failed <- err
				return
			}
			if event.Output != nil {
				if c.terminal != nil {
					c.terminal.show(event.Output)
				}
				continue
			}
			select {
			case events <- event:
			case <-done:
				return
			}
			if event.Exit != nil {
				return
			}
		}
	}()
	return events, failed
}

func (c *Console) pass(ctx context.Context, s os.Signal, process Process, job Job) error {
	switch {
	case s == unix.SIGHUP && c.Detachable:
		return ErrDetached
	case s == unix.SIGWINCH:
		return process.Resize(ctx, c.terminal.size())
	case s == unix.SIGTSTP && c.terminal == nil:
		return suspend(ctx, job, func() {})
	}
	for name, number := range protocol.Signals() {
		if s == number {
			return process.Signal(ctx, name)
		}
	}
	return nil
}

// suspend hands control to the user's shell, and returns after `fg` or `bg`.
func suspend(ctx context.Context, job Job, continued func()) error {
	if err := job.Pause(ctx); err != nil {
		return err
	}
	stopJob()
	continued()
	return job.Resume(ctx)
}
