// Package watch is the full-screen view of all sandboxes, in which the user decides on held connections.
//
// Run owns a board, which holds all that is shown. Feeds (feed.go) and keys (board.go) change it, and
// draw.go turns it into lines. Each sandbox has feeds of its own, so one that hangs holds up no other.
//
// It draws with plain escape sequences. Every run of a sandbox starts this binary twice, and would pay
// for a terminal library each time: Bubble Tea 2.4 adds 0.3 ms of CPU time to a start, and 2.5 MB.
package watch

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	framePause = 100 * time.Millisecond
	// bellPause keeps a sandbox from ringing without end.
	bellPause = 10 * time.Second
	// leavePatience is how long answers that are on their way get at the end.
	leavePatience = 2 * time.Second
)

type watcher struct {
	host     host.Host
	store    store.Store
	terminal *terminal
	// updates are applied by the one goroutine that has the board.
	updates   chan func(*board)
	answering sync.WaitGroup
}

// Run shows the view on the terminal of stdin and stdout, until the user quits or a signal ends it.
func Run(ctx context.Context, h host.Host, st store.Store) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGWINCH, syscall.SIGCONT)
	defer signal.Stop(signals)
	t, err := openTerminal(h)
	if err != nil {
		return err
	}
	defer t.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	announced, err := supervisor.AnnounceWatch(st)
	if err != nil {
		return msg.WithHint(fmt.Errorf("opening the watch: %w", err), "check that "+st.State+" is yours, and on a disk with room")
	}
	defer announced.Close()

	w := &watcher{host: h, store: st, terminal: t, updates: make(chan func(*board))}
	w.spawn(func() { w.discover(ctx) })
	defer w.awaitAnswers()
	return w.loop(ctx, signals)
}

func (w *watcher) loop(ctx context.Context, signals <-chan os.Signal) error {
	presses := make(chan press)
	w.spawn(func() { w.terminal.read(ctx, presses) })
	frames := time.NewTicker(framePause)
	defer frames.Stop()
	b := &board{home: w.host.RealHome}
	var rung, drawn time.Time
	for stale := true; ; {
		select {
		case update := <-w.updates:
			update(b)
			stale = true
			continue
		case now := <-frames.C:
			if !stale && len(b.questions) == 0 && now.Unix() == drawn.Unix() {
				continue
			}
		case s := <-signals:
			if s != syscall.SIGWINCH && s != syscall.SIGCONT {
				return nil
			}
			if err := w.terminal.enter(); err != nil {
				return err
			}
			b.calm = time.Now()
		case p, open := <-presses:
			if !open {
				return nil
			}
			q, answer, quit := b.press(p)
			if quit {
				return nil
			} else if answer != "" {
				w.answer(ctx, q, answer)
			}
		}
		drawn, stale = time.Now(), false
		lines, visible := b.draw(w.terminal.columns, w.terminal.rows, drawn)
		ring := visible != 0 && b.shown == 0 && drawn.Sub(rung) > bellPause
		if ring {
			rung = drawn
		}
		if err := w.terminal.show(lines, ring); err != nil {
			return err
		}
		b.showing(visible, time.Now())
	}
}

// spawn starts a goroutine whose panic leaves the terminal usable.
func (w *watcher) spawn(work func()) {
	go func() {
		returned := false
		defer func() {
			if !returned {
				w.terminal.close()
			}
		}()
		work()
		returned = true
	}()
}

func (w *watcher) post(ctx context.Context, update func(*board)) {
	select {
	case w.updates <- update:
	case <-ctx.Done():
	}
}

func (w *watcher) answer(ctx context.Context, q question, answer supervisor.Answer) {
	w.answering.Add(1)
	w.spawn(func() {
		box, err := w.store.Find(q.sandbox)
		if err == nil {
			err = supervisor.Client{Store: w.store, Box: box}.Answer(q.Question, answer, func() error { return w.save(box, q, answer) })
		}
		w.answering.Done()
		w.post(ctx, func(b *board) { b.answered(q, answer, err, time.Now()) })
	})
}

// save does what `paddock net allow` or `deny` would.
func (w *watcher) save(box store.Sandbox, q question, answer supervisor.Answer) error {
	action := policy.Deny
	if answer.Allows() {
		action = policy.Allow
	}
	rules, err := settings.ParseRules(action, []string{q.Target()})
	if err != nil {
		return err
	}
	request := config.Request{Dir: string(box.Record.Workspace), Sandbox: box.ID.String()}
	if err := (settings.Manager{Host: w.host, Store: w.store, Request: request, Notify: func(string) {}}).AddRules(rules); err != nil {
		return fmt.Errorf("not saved, so refused: %w", err)
	}
	return nil
}

func (w *watcher) awaitAnswers() {
	done := make(chan struct{})
	go func() { w.answering.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(leavePatience):
	}
}
