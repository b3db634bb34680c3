package gate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A flush waits for locks and writers this long, and goes over its own follow-up work this often. What is left then is
// carried as usual, or by the next command.
const (
	flushTimeout = 300 * time.Millisecond
	maxRounds    = 64
)

// ErrMoved reports a workspace whose path no longer leads to the directory that the sandbox's copy was made of.
var ErrMoved = errors.New("was moved or replaced while its sandbox ran")

// round is one pass over the files, and then over git's. The caller holds g.mu.
func (g *Gate) round(ctx context.Context, why purpose, work *todo) {
	defer g.schedule.endPass()
	if g.moved == nil {
		g.moved = g.checkRoot()
	}
	if g.moved != nil {
		g.reposDue, g.refreshDue = time.Time{}, time.Time{}
		return
	}
	p := g.newPass(ctx, why)
	defer func() {
		if p.unlock != nil {
			p.unlock()
		}
	}()
	if !work.isEmpty() {
		p.run(work)
		g.knowsCopy = g.knowsCopy || work.scope&copyTree != 0
		p.followLoans()
	}
	if g.overlays != nil && !why.idle {
		g.refreshOverlays(ctx, p.loansStale.Load())
	}
	if g.exposedLoan.Load() && g.fail != nil {
		g.fail(errors.New("a secret in a lent directory could not be hidden"))
		g.fail = nil
	}
	p.syncRepositories()
	g.refreshRules()
	if err := g.saveSettings(); err != nil {
		g.notes.add("the state of the sandbox's copy cannot be saved: %s", describe(err))
	}
}

// refreshOverlays has the overlays forget what they have cached, if that is stale. They keep a file that is open just then,
// so it is done again after ever longer pauses.
func (g *Gate) refreshOverlays(ctx context.Context, stale bool) {
	const firstPause, lastPause = 50 * time.Millisecond, time.Minute
	switch {
	case stale:
		g.refreshPause = firstPause
	case g.refreshDue.IsZero() || time.Until(g.refreshDue) > 0:
		return
	default:
		g.refreshPause *= 8
	}
	_ = g.overlays.Refresh(context.WithoutCancel(ctx)) // a link that fails here ends the sandbox
	g.refreshDue = time.Time{}
	if g.refreshPause <= lastPause {
		g.refreshDue = time.Now().Add(g.refreshPause)
	}
}

func (g *Gate) checkRoot() error {
	if id, err := safefs.IdentityOf(g.Root); err == nil && id == g.settings.Identity {
		return nil
	}
	return msg.WithHint(fmt.Errorf("%s %w, so nothing more lands there", msg.Escape(g.Root), ErrMoved),
		"stop it with paddock down "+g.Box.ID.String()+"; the next start makes a new copy")
}

// flush runs rounds until nothing is left to do. The caller holds g.mu.
func (g *Gate) flush(ctx context.Context, why purpose) error {
	why.boundary = true
	var waited time.Duration
	searchedLinks := false
	for i := range maxRounds {
		g.round(ctx, why, g.schedule.take(true, i == 0))
		// A write through one name of a file raises no event for its other names.
		if g.hardLinks.Swap(false) && !searchedLinks {
			searchedLinks = true
			g.schedule.now("", copyTree)
		}
		due := g.schedule.next()
		if g.moved != nil || ctx.Err() != nil || due.IsZero() && g.reposDue.IsZero() || waited >= flushTimeout {
			break
		}
		if due.IsZero() || time.Until(due) > 0 {
			pause := time.Millisecond << min(i, 5)
			time.Sleep(pause)
			waited += pause
		}
	}
	return errors.Join(g.moved, ctx.Err())
}

// catchUp adds all that may have changed to the work.
func (g *Gate) catchUp() {
	g.listen()
	if g.watcher == nil || g.polls.Load() {
		g.lookAtEverything()
	}
	// Older kernels report no write to the upper layer of an overlay.
	for _, l := range g.settings.Loans {
		if l.Kind == lent {
			g.schedule.now(string(l.Path), itself|copyTree)
		}
	}
	for _, path := range g.special.with(unclosed) {
		g.schedule.now(path, itself)
	}
}

// Flush returns when each side has all that the other had written before the call. It fails with ErrMoved.
// A path that could not be carried is in the next Report, and is tried again.
func (g *Gate) Flush(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil
	}
	g.catchUp()
	defer g.setAlarm()
	return g.flush(ctx, purpose{})
}
