package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paddock-sandbox/paddock/internal/console"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// gracePeriod is how long a command that timed out has between SIGTERM and SIGKILL.
const gracePeriod = 2 * time.Second

// ErrTimeout reports a command that was ended for running too long.
var ErrTimeout = errors.New("the command timed out")

// Run runs one command in a fresh instance of a sandbox, and returns its exit status. Nothing outlives it.
func Run(ctx context.Context, o Options, streams console.Streams) (int, error) {
	const exposed = "it can read your files and keys and reach any host, and an agent keeps its own prompts"
	if o.Spec.Level == spec.None {
		o.Notify("--level none: running with no sandbox; " + exposed)
		return runUnwalled(ctx, o, streams)
	}
	status, err := runWalled(ctx, o, streams)
	if !o.Spec.BestEffort || !errors.Is(err, wall.ErrUnavailable) {
		return status, err
	}
	if o.Spec.Limits != (spec.Limits{}) || o.Spec.TmpSize != 0 {
		return 0, fmt.Errorf("--best-effort gives up no limit: %w", err)
	}
	o.Notify(text.Escape(err.Error()))
	o.Notify("--best-effort: running with no sandbox; " + exposed)
	return runUnwalled(ctx, o, streams)
}

func runWalled(ctx context.Context, o Options, streams console.Streams) (status int, err error) {
	user, err := console.Open(streams)
	if err != nil {
		return 0, err
	}
	in := &instance{Options: o}
	if err = in.start(ctx); err == nil {
		for _, notice := range in.plan.notices {
			o.Notify(notice)
		}
		exited := in.recordCommand(in.plan.argv)
		status, err = in.run(ctx, user, o.Spec.Timeout)
		exited(status, err)
	}
	err = cmp.Or(err, in.stop(), user.Close())
	for _, report := range in.reports {
		o.Notify(report)
	}
	return status, err
}

func timedOut(timeout time.Duration) error {
	return hint.With(fmt.Errorf("%w after %v", ErrTimeout, timeout), "give it longer with --timeout")
}

func (in *instance) run(ctx context.Context, user *console.Console, timeout time.Duration) (int, error) {
	cmd := link.Command{Argv: in.plan.argv, Env: environ(in.plan.env), Dir: in.Spec.Dir}
	pipes := user.Describe(&cmd)
	process, err := in.client.Start(ctx, cmd, pipes)
	if err != nil {
		return 0, in.enclosure.Explain(err)
	}
	defer process.Close()

	inTime := func() bool { return true }
	if timeout > 0 {
		ended := make(chan struct{})
		defer close(ended)
		inTime = time.AfterFunc(timeout, func() { in.terminate(ctx, process, ended) }).Stop
	}
	status, err := user.Attend(ctx, process, in.client)
	if !inTime() {
		return 0, timedOut(timeout)
	} else if err != nil {
		return 0, in.enclosure.Explain(err)
	}
	return status, nil
}

// terminate asks the command to end, and then makes it. A link that fails here fails Attend too.
func (in *instance) terminate(ctx context.Context, process *link.Process, ended <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, gracePeriod+shutdownPatience)
	defer cancel()
	_ = process.Signal(ctx, "TERM")
	select {
	case <-ended:
	case <-time.After(gracePeriod):
		_ = in.client.Shutdown(ctx)
	}
}
