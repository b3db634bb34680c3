package watch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

const (
	// searchPause is the time between looks for new sandboxes and supervisors.
	searchPause = 500 * time.Millisecond
	statusPause = time.Second
	logPause    = 250 * time.Millisecond
	// backlog is how many lines of each log are shown from before the watch.
	backlog = 40
)

// repeat calls step until ctx ends, with a pause between calls.
func repeat(ctx context.Context, pause time.Duration, step func()) {
	for ctx.Err() == nil {
		step()
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// discover keeps feeds running for each sandbox that there is.
func (w *watcher) discover(ctx context.Context) {
	feeds := map[store.ID]context.CancelFunc{}
	repeat(ctx, searchPause, func() {
		ids := w.store.SandboxIDs()
		for id, cancel := range feeds {
			if !slices.Contains(ids, id) {
				cancel()
				delete(feeds, id)
				w.post(ctx, func(b *board) { b.remove(id) })
			}
		}
		for _, id := range ids {
			if feeds[id] == nil {
				feeds[id] = w.feed(ctx, id)
			}
		}
	})
}

func (w *watcher) feed(ctx context.Context, id store.ID) context.CancelFunc {
	ctx, cancel := context.WithCancel(ctx)
	box, _ := w.store.Find(id) // its place is known even so, and followStatus shows the error
	r := &row{id: id}
	w.post(ctx, func(b *board) { b.rows = append(b.rows, r) })
	w.spawn(func() { w.followStatus(ctx, r) })
	w.spawn(func() { w.followQuestions(ctx, box) })
	w.spawn(func() { w.followLog(ctx, box, r) })
	return cancel
}

func (w *watcher) followStatus(ctx context.Context, r *row) {
	repeat(ctx, statusPause, func() {
		status := supervisor.Status{State: supervisor.Stopped, Reason: "unreadable"}
		if box, err := w.store.Find(r.id); err == nil {
			status = supervisor.Client{Store: w.store, Box: box}.Status(true)
		}
		w.post(ctx, func(*board) { r.status = status })
	})
}

func (w *watcher) followQuestions(ctx context.Context, box store.Sandbox) {
	repeat(ctx, searchPause, func() {
		// However it ends, nothing is held for this watch any more, and the sandbox's state tells why.
		err := supervisor.Client{Store: w.store, Box: box}.Watch(ctx, func(open []supervisor.Question) {
			w.post(ctx, func(b *board) {
				if ctx.Err() == nil {
					b.setQuestions(box.ID, open)
				}
			})
		})
		if !errors.Is(err, supervisor.ErrNotRunning) {
			w.post(ctx, func(b *board) { b.setQuestions(box.ID, nil) })
		}
	})
}

func (w *watcher) followLog(ctx context.Context, box store.Sandbox, r *row) {
	reader := audit.NewReader(box.Dir)
	defer reader.Close()
	var told string
	tell := func(err error) {
		if err != nil && err.Error() != told {
			told = err.Error()
			w.post(ctx, func(b *board) { b.say(red.of("the log of "+box.ID.String()+": "+err.Error()), time.Now()) })
		}
	}
	tell(reader.SeekLast(backlog))
	repeat(ctx, logPause, func() {
		tell(reader.Each(func(l audit.Line) error {
			if e := l.Event; !l.Damaged {
				w.post(ctx, func(*board) { r.add(e) })
			}
			return ctx.Err()
		}))
	})
}
