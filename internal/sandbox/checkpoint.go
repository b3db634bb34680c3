package sandbox

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/paddock-sandbox/paddock/internal/review"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// TakeCheckpoint takes the checkpoint that o asks for, unless it has one, and sets Review.
func (o *Options) TakeCheckpoint(ctx context.Context, notify func(...string)) error {
	if !o.Checkpoint || o.Review != nil {
		return nil
	}
	title := "a shell"
	if o.Agent != nil {
		title = o.Agent.Name
	} else if len(o.Args) > 0 {
		title = "run " + text.Clip(filepath.Base(o.Args[0]))
	}
	defer time.AfterFunc(time.Second, func() { notify("taking a checkpoint of " + text.Escape(o.Spec.Workspace)) }).Stop()
	run, notices, err := review.Begin(ctx, o.Host, o.Store, o.Spec, title, cmp.Or(o.Here, "."))
	o.Review = run
	notify(notices...)
	return err
}

func (o *Options) notifyAll(lines ...string) {
	for _, line := range lines {
		o.Notify(line)
	}
}
