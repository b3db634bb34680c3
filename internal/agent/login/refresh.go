package login

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// earlyInterval is the least time between two refreshes of a login whose token was refused before its end. A sandbox
	// can provoke a 401 whenever it likes, and must not be able to keep the user's tokens turning over.
	earlyInterval = 10 * time.Minute
	// rivalDelay is how long an agent that has no lock gets to save a refresh with which it has beaten ours.
	rivalDelay = 500 * time.Millisecond
)

var errSpent = errors.New("its refresh token has been sent once already")

// refresh takes the locks, and refreshes the login unless someone else has done so meanwhile. It updates s.current.
func (s *Source) refresh(ctx context.Context, refused string) error {
	unlock, err := lockAmongSupervisors(ctx, s.sharedDir)
	if err != nil {
		return err
	}
	defer unlock()
	unlockAgent, err := lockForRefresh(ctx, s.login.Store)
	if err != nil {
		return err
	}
	defer unlockAgent()
	if err := s.reread(ctx); err != nil {
		return err
	}
	book, err := openLedger(s.sharedDir)
	if err != nil || !s.isDue(book, refused) {
		return err
	}
	// From here on, stopping half way could lose the only good refresh token.
	ctx = context.WithoutCancel(ctx)
	sent := digest(s.current.refresh)
	earlier := book.find(func(a attempt) bool { return a.Sent == sent })
	switch {
	case earlier.Unsaved != nil:
		return s.writeBack(ctx, book, earlier, *earlier.Unsaved)
	case earlier.Spent:
		return errSpent
	default:
		return s.spend(ctx, book)
	}
}

// isDue reports whether the stored login needs a refresh now.
func (s *Source) isDue(book *ledger, refused string) bool {
	c := s.current
	if c.isGood(refused) || c.refresh == "" {
		return false
	}
	if !c.isStale() {
		last := book.find(func(a attempt) bool { return a.EarlyFor == s.login.Store.String() })
		return time.Since(last.At) >= earlyInterval
	}
	// A token that is issued with less life than the margin is stale from the start. It is used for half of its life.
	received := digest(c.access)
	issued := book.find(func(a attempt) bool { return a.Received == received })
	lifetime := c.expires.Sub(issued.At)
	return lifetime > margin || time.Since(issued.At) >= lifetime/2
}

// spend posts the refresh token once, and stores the answer.
func (s *Source) spend(ctx context.Context, book *ledger) error {
	if err := checkWritable(ctx, s.host, s.login.Store); err != nil {
		return fmt.Errorf("it cannot be written: %w", err)
	}
	transport, err := s.transport()
	if err != nil {
		return err
	}
	c, f := s.current, formatOf(s.login.Store.Format)
	a := attempt{Sent: digest(c.refresh), At: time.Now(), Spent: !f.reusable}
	if !c.isStale() {
		a.EarlyFor = s.login.Store.String()
	}
	if err := book.record(a); err != nil {
		return err
	}
	g, err := f.request(c).post(ctx, transport, c.refresh)
	switch {
	case err == nil:
		a.Received = digest(g.Access)
		a.Spent = g.Refresh != "" && g.Refresh != c.refresh
		return s.writeBack(ctx, book, a, g)
	case errors.Is(err, errRefused):
		time.Sleep(rivalDelay)
		if s.reread(ctx) == nil && s.current.refresh != c.refresh {
			return nil
		}
		return err
	case errors.Is(err, errInDoubt):
		return err
	default:
		a.Spent = false
		return errors.Join(err, book.record(a))
	}
}

// writeBack puts a grant in the store, unless the user has logged out or in again since the attempt began. If the
// store cannot be written, the ledger keeps the grant for the next try.
func (s *Source) writeBack(ctx context.Context, book *ledger, a attempt, g grant) error {
	name := s.login.Store.Format
	err := change(ctx, s.host, s.login.Store, func(doc object) bool {
		stored, _ := findEntry(credentialsIn(name, doc), s.login.Entry)
		if digest(stored.refresh) != a.Sent {
			return false
		}
		formatOf(name).apply(doc, s.login.Entry, g)
		return true
	})
	a.Unsaved = nil
	if err != nil {
		a.Unsaved = &g
		return errors.Join(fmt.Errorf("saving the new tokens: %w", err), book.record(a))
	}
	return errors.Join(book.record(a), s.reread(ctx))
}
