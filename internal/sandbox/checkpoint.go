package sandbox

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
)

// title names what o runs, for its checkpoint.
func (o Options) title() string {
	switch {
	case o.Agent != nil:
		return o.Agent.Name
	case o.Shell || len(o.Args) == 0:
		return "a shell"
	}
	return "run " + msg.Clip(filepath.Base(o.Args[0]))
}

// LazyTitle is what Begin gets for the command that o asks for. An agent has its checkpoint already, or is to have none.
func (o Options) LazyTitle() string {
	if o.Agent != nil || o.Checkpoint {
		return ""
	}
	return o.title()
}

// Mark makes the checkpoint that o asks for at once, and sets its Review. Any other command's is made by its first change.
func (l *Live) Mark(ctx context.Context, o *Options) error { return l.in.mark(ctx, o) }

func (in *instance) mark(ctx context.Context, o *Options) error {
	if !o.Checkpoint || o.Review != nil {
		return nil
	}
	from, err := in.recorder.Mark(ctx, "before "+o.title())
	if err != nil {
		return errNoCheckpoint(err)
	}
	o.Review = &diff.Run{Store: in.checkpoints, From: from, Root: o.Spec.Workspace, Pick: o.pick(), Held: in.gate.UnderReview()}
	return nil
}

// snapshot takes the checkpoint that o asks for where there is no wall, and so no gate that would keep what is replaced.
func (o *Options) snapshot(ctx context.Context) error {
	if !o.Checkpoint {
		return nil
	}
	defer time.AfterFunc(time.Second, func() { o.Notify("taking a checkpoint of " + msg.Escape(o.Spec.Workspace)) }).Stop()
	checkpoints, err := o.checkpointStore()
	if err != nil {
		return errNoCheckpoint(err)
	}
	from, err := checkpoints.Take(ctx, "", "before "+o.title())
	if err != nil {
		return errNoCheckpoint(err)
	}
	o.Review = &diff.Run{Store: checkpoints, From: from, Root: o.Spec.Workspace, Pick: o.pick()}
	o.notifyAll(from.Notices()...)
	return nil
}

func errNoCheckpoint(err error) error {
	next := strings.TrimPrefix(msg.Hint(err)+"; or ", "; or ") + "start without one: give an agent --no-checkpoint, and run no --checkpoint"
	return msg.WithHint(fmt.Errorf("taking a checkpoint: %w", err), next)
}

func (o *Options) notifyAll(lines ...string) {
	for _, line := range lines {
		o.Notify(line)
	}
}
