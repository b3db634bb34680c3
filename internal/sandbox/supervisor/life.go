package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A cause is why a sandbox stops.
type cause struct {
	// reason is shown beside "stopped".
	reason string
	// attended says that a client is there to be given the last reports.
	attended bool
}

var (
	byRequest = cause{}
	unused    = cause{}
	lastLeft  = cause{attended: true}
	parked    = cause{reason: "idle"}
	crashed   = cause{reason: "crashed"}
)

// notePatience is how long a client that reads nothing can hold up the others' notes.
const notePatience = 5 * time.Second

func notRunning(id store.ID) error {
	return msg.WithHint(fmt.Errorf("the sandbox %s %w", id, ErrNotRunning), "start it with paddock up "+id.String())
}

// enter counts a user, who must leave.
func (s *server) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == Stopping {
		return notRunning(s.box.ID)
	}
	s.users++
	return nil
}

// leave stops the sandbox if that was its last user. It returns what the user is to be told, and whether it was.
func (s *server) leave() (notes []string, last bool) {
	s.mu.Lock()
	s.users, s.lastUse = s.users-1, time.Now()
	live, stopping := s.live, s.state == Stopping
	// From here on nobody can enter, so no newcomer's work is ended.
	last = s.users == 0 && !stopping && (!s.pinned || live == nil)
	if last {
		s.state = Stopping
	}
	s.mu.Unlock()
	switch {
	case last:
		return s.clear(lastLeft), true
	case live == nil || stopping:
		return nil, false
	}
	return append(s.unsaved.take(), live.Report()...), false
}

// stop stops the sandbox, unless that has begun already.
func (s *server) stop(why cause) { s.stopIf(why, func() bool { return true }) }

// stopIf calls due under the lock that users enter by.
func (s *server) stopIf(why cause, due func() bool) {
	s.mu.Lock()
	begin := s.state != Stopping && due()
	if begin {
		s.state = Stopping
	}
	s.mu.Unlock()
	if begin {
		s.clear(why)
	}
}

// clear is called once, by whoever set the state to Stopping.
func (s *server) clear(why cause) (notes []string) {
	defer close(s.stopped)
	s.orderly.Store(why != crashed)
	os.Remove(s.path(socketFile))
	s.listener.Close()
	s.mu.Lock()
	if s.live == nil && s.abort != nil {
		s.abort()
	}
	sessions := slices.Clone(s.sessions)
	s.mu.Unlock()

	s.change.Lock()
	defer s.change.Unlock()
	var err error
	if s.live != nil {
		if s.asleep {
			sessions = nil
		} else {
			_ = s.live.Freeze(false) // if that fails, so does the link
		}
		for _, session := range sessions {
			_ = session.process.Signal(s.ctx, "HUP") // a shell ignores the SIGTERM that all get
		}
		notes, err = s.live.Stop(!why.attended)
	}
	if err := errors.Join(err, s.observe(false, why.reason)); err != nil {
		notes = append(notes, "stopping the sandbox: "+msg.Escape(err.Error()))
	}
	if notes = append(s.unsaved.take(), notes...); !why.attended {
		s.leaveNotes(notes)
	}
	return notes
}

// checkLink takes the error of a command. If that is the loss of the link, then the sandbox is stopping
// by the time that it returns, and it tells a stop from a crash.
func (s *server) checkLink(err error) error {
	if !errors.Is(err, protocol.ErrLost) {
		return err
	}
	s.stop(crashed)
	if s.orderly.Load() {
		return sandbox.ErrStopped
	}
	return err
}

// announce shows lines to all who wait for the start.
func (s *server) announce(notes ...string) {
	if len(notes) == 0 {
		return
	}
	s.mu.Lock()
	var audience []*conn
	for c := range s.audience {
		audience = append(audience, c)
	}
	s.mu.Unlock()
	for _, c := range audience {
		stalled := time.AfterFunc(notePatience, func() { c.socket.Close() })
		_ = send(c, message{Notes: notes}) // its request ends with its connection
		stalled.Stop()
	}
}

// await does work while the client hears of the start. It returns early if the client goes away; the work then runs on.
func (s *server) await(c *conn, gone <-chan struct{}, work func() error) error {
	s.mu.Lock()
	s.audience[c] = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.audience, c)
	}()
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-gone:
		return errors.New("the client has gone")
	}
}

// start brings the sandbox up for its first user. It needs the change lock.
func (s *server) start(o sandbox.Options) error {
	ctx, abort := context.WithCancel(s.ctx)
	s.mu.Lock()
	stopping := s.state == Stopping
	if s.abort = abort; !stopping {
		s.state = Starting
	}
	s.mu.Unlock()
	if stopping {
		return notRunning(s.box.ID)
	}
	var started atomic.Bool
	defer started.Store(true)
	o.Notify = func(note string) {
		if started.Load() {
			s.leaveNotes([]string{note})
		} else {
			s.announce(note)
		}
	}
	o.Ask, o.Wall = s.approvals.ask, s.wall
	live, notes, err := sandbox.Start(ctx, o)
	s.announce(notes...)
	if err != nil && ctx.Err() != nil {
		return sandbox.ErrStopped
	} else if err != nil {
		return err
	}
	if err := s.update(func(r *store.Record) { r.Observed.Wall = string(live.Wall()) }); err != nil {
		s.announce(msg.Escape(err.Error()))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live, s.since, s.lastUse = live, time.Now(), time.Now()
	go func() {
		<-live.Guest().Done()
		s.stop(crashed)
	}()
	if ctx.Err() != nil { // the stop waits for the change lock, and then finds s.live
		return sandbox.ErrStopped
	}
	return nil
}

// settle ends the state Starting.
func (s *server) settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == Starting {
		s.state = Running
	}
}

// pin keeps the sandbox up until it is told to stop, and has the record start it the same way after a parking.
func (s *server) pin(flags []store.Flag) error {
	s.mu.Lock()
	s.pinned = true
	s.mu.Unlock()
	s.change.Lock()
	defer s.change.Unlock()
	s.kept = merged(s.kept, flags)
	return s.update(func(r *store.Record) { r.Wanted = store.Wanted{Up: true, Profile: s.profile, Flags: s.kept} })
}

// up starts the sandbox or continues it. Without pin, it stays up only for what kept it up before.
func (s *server) up(c *conn, use Use, pin bool) (final message, err error) {
	if err := s.enter(); err != nil {
		return final, err
	}
	err = s.await(c, c.gone(), func() error {
		failed := s.hooks.failure()
		if _, err := s.join(use, true); err != nil {
			return err
		}
		if pin {
			if err := s.pin(use.Flags); err != nil {
				return err
			}
		}
		if err := s.pause(false); err != nil {
			return err
		}
		// Only a failure that was there before this request is tried again, so of several at once one runs the hooks.
		return s.runHooks(failed)
	})
	final.Notes, final.Last = s.leave()
	return final, err
}

func (s *server) pause(pause bool) error {
	live, err := s.running()
	if err != nil {
		return err
	}
	s.change.Lock()
	defer s.change.Unlock()
	return s.setPaused(live, pause)
}

// setPaused needs the change lock.
func (s *server) setPaused(live *sandbox.Live, pause bool) error {
	from, to, do := Running, Paused, live.Pause
	if !pause {
		from, to, do = Paused, Running, live.Resume
	}
	s.mu.Lock()
	state := s.state
	if state == from {
		s.state, s.lastUse = to, time.Now()
	}
	s.mu.Unlock()
	switch {
	case state == from:
		return do(s.ctx)
	case state == Starting && pause:
		return msg.WithHint(fmt.Errorf("the sandbox %s is still starting", s.box.ID), "try again when its hooks are through")
	}
	return nil
}
