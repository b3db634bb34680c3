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
	// discoveryInterval is the time between two searches for new sandboxes and supervisors.
	discoveryInterval = 500 * time.Millisecond
	statusInterval    = time.Second
	logInterval       = 250 * time.Millisecond
	// backlog is how many past records of each log are shown at the start.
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

// discover starts the feeds of each sandbox that appears, and stops those of each that disappears.
func (w *watcher) discover(ctx context.Context) {
	feeds := map[store.ID]context.CancelFunc{}
	repeat(ctx, discoveryInterval, func() {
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
				feeds[id] = w.startFeeds(ctx, id)
			}
		}
	})
}

// startFeeds adds a row for a sandbox, and starts the three goroutines that keep it current. It returns a function
// that stops them.
func (w *watcher) startFeeds(ctx context.Context, id store.ID) context.CancelFunc {
	ctx, cancel := context.WithCancel(ctx)
	box, _ := w.store.Find(id) // Find sets the directory even if it fails, and followStatus shows the error.
	r := &row{id: id}
	w.post(ctx, func(b *board) { b.rows = append(b.rows, r) })
	w.spawn(func() { w.followStatus(ctx, r) })
	w.spawn(func() { w.followQuestions(ctx, box) })
	w.spawn(func() { w.followLog(ctx, box, r) })
	return cancel
}

// followStatus polls a sandbox's status.
func (w *watcher) followStatus(ctx context.Context, r *row) {
	repeat(ctx, statusInterval, func() {
		status := supervisor.Status{State: supervisor.Stopped, Reason: "unreadable"}
		if box, err := w.store.Find(r.id); err == nil {
			status = supervisor.Client{Store: w.store, Box: box}.Status(supervisor.Detailed)
		}
		w.post(ctx, func(*board) { r.status = status })
	})
}

// followQuestions receives a sandbox's open questions, and reconnects whenever the connection ends.
func (w *watcher) followQuestions(ctx context.Context, box store.Sandbox) {
	repeat(ctx, discoveryInterval, func() {
		// Once Watch returns, the sandbox holds no connection for this view any more. Its error is not shown, because
		// the sandbox's state explains it.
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

// followLog adds each new record in a sandbox's log to its row.
func (w *watcher) followLog(ctx context.Context, box store.Sandbox, boxRow *row) {
	reader := audit.NewReader(box.Dir)
	defer reader.Close()
	// The same error would come up at every poll, so it is shown only once.
	var lastError string
	report := func(err error) {
		if err != nil && err.Error() != lastError {
			lastError = err.Error()
			w.post(ctx, func(b *board) { b.showNotice(red.of("the log of "+box.ID.String()+": "+err.Error()), time.Now()) })
		}
	}
	report(reader.SeekLast(backlog))
	repeat(ctx, logInterval, func() {
		report(reader.Each(func(l audit.Line) error {
			if !l.Damaged {
				e := l.Event
				w.post(ctx, func(*board) { boxRow.addEvent(e) })
			}
			return ctx.Err()
		}))
	})
}
