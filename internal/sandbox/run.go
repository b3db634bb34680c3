package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Run runs one command in a fresh instance of a sandbox, and returns its exit status. Nothing outlives it.
func Run(ctx context.Context, o Options, streams console.Streams) (int, error) {
	hold, err := o.Box.Hold()
	if err != nil {
		return 0, err
	}
	defer hold.Close()
	o.Abort = cmp.Or(o.Abort, context.Background())
	status, err := runAtLevel(ctx, &o, streams)
	if err == nil || errors.Is(err, ErrTimeout) || errors.Is(err, protocol.ErrLost) {
		o.notifyAll(o.Review.Summary(ctx)...)
	}
	return status, err
}

func runAtLevel(ctx context.Context, o *Options, streams console.Streams) (int, error) {
	var status int
	var err error
	if o.Spec.Level != spec.None {
		if status, err = runWalled(ctx, o, streams); !o.Spec.BestEffort || !errors.Is(err, wall.ErrUnavailable) {
			return status, err
		}
	}
	if err := o.GiveUpWall(err); err != nil {
		return 0, err
	}
	if err := o.snapshot(ctx); err != nil {
		return 0, err
	}
	return runUnwalled(ctx, *o, streams)
}

// GiveUpWall warns the user that there is no wall, or returns why that cannot be.
// cause is why none could be built under best effort, or nil at level none.
func (o Options) GiveUpWall(cause error) error {
	const exposed = "it can read your files and keys and reach any host, and an agent keeps its own prompts"
	switch {
	case o.Warned:
	case cause == nil:
		o.Notify("--level none: running with no sandbox; " + exposed)
	case o.Spec.Limits != (spec.Limits{}) || o.Spec.TmpSize != 0:
		return fmt.Errorf("--best-effort gives up no limit: %w", cause)
	case o.Spec.Wall != "" || o.Spec.Image != "":
		return fmt.Errorf("--best-effort gives up no wall or image that is named: %w", cause)
	default:
		o.Notify(msg.Escape(cause.Error()))
		o.Notify("--best-effort: running with no sandbox; " + exposed)
	}
	return nil
}

func runWalled(ctx context.Context, o *Options, streams console.Streams) (status int, err error) {
	user, err := console.Open(streams)
	if err != nil {
		return 0, err
	}
	var agents []agent.Profile
	if o.Agent != nil {
		agents = []agent.Profile{*o.Agent}
	}
	in, err := open(ctx, *o, func(o Options) *instance { return &instance{Options: o, agents: agents} })
	if err == nil {
		err = in.mark(ctx, o)
	}
	if err == nil {
		in.begin(o.LazyTitle()) // it ends with the instance
		status, err = in.run(ctx, user)
	}
	err = cmp.Or(err, in.stop(0), user.Close())
	for _, report := range in.reports {
		o.Notify(report)
	}
	return status, err
}

func (in *instance) run(ctx context.Context, user *console.Console) (int, error) {
	in.notifyAll(in.plan.notices...)
	var cmd protocol.Command
	pipes := user.Describe(&cmd)
	user.CatchSignals()
	process, err := in.launch(ctx, in.Options, cmd, pipes)
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(in.Abort, func() { _ = process.Signal(ctx, protocol.Kill) })() // a link that fails here fails Attend too
	// Ctrl-Z stops the supervisor too, so the whole sandbox stands still with it.
	return process.Finish(user.Attend(ctx, process, in.client))
}
