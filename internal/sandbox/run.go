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
)

// gracePeriod is how long a command that timed out has between SIGTERM and SIGKILL.
const gracePeriod = 2 * time.Second

// ErrTimeout reports a command that was ended for running too long.
var ErrTimeout = errors.New("the command timed out")

// Run runs one command in a fresh instance of a sandbox, and returns its exit status. Nothing outlives it.
func Run(ctx context.Context, o Options, streams console.Streams) (status int, err error) {
	user, err := console.Open(streams)
	if err != nil {
		return 0, err
	}
	in := new(instance)
	if err = in.start(ctx, o); err == nil {
		for _, notice := range in.plan.notices {
			o.Notify(notice)
		}
		status, err = in.run(ctx, user, o.Spec.Timeout)
	}
	err = cmp.Or(err, in.stop(), user.Close())
	if in.gateway != nil {
		if summary := in.gateway.Summary(); summary != "" {
			o.Notify(summary)
		}
	}
	return status, err
}

func (in *instance) run(ctx context.Context, user *console.Console, timeout time.Duration) (int, error) {
	cmd := in.plan.command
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
		return 0, hint.With(fmt.Errorf("%w after %v", ErrTimeout, timeout), "give it longer with --timeout")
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
