package supervisor

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/replay"
	"github.com/paddock-sandbox/paddock/internal/workspace/diff"
)

const (
	// stallPatience is how long a terminal that takes no output, as behind a dead ssh connection, can hold up an agent.
	stallPatience = 30 * time.Second
	// A program has nudgePause to notice a size before it gets the next, or nudgePatience if it prints nothing.
	nudgePause, nudgePatience = 150 * time.Millisecond, time.Second
)

// A session is one command that runs, and counts as a user until it ends.
type session struct {
	id      int
	title   string
	started time.Time
	process *sandbox.Process
	review  *diff.Run
	// endChanges, if set, tells the sandbox that the changes of this command are through.
	endChanges func()
	// kept is what a snapshot needs, as it was when the session was launched or rejoined.
	kept     store.Session
	launched time.Time
	// screen is set for one that outlives its terminal.
	screen *replay.Screen

	// attaching has those who attach take turns.
	attaching sync.Mutex
	// showing orders what goes to the screen and to the viewer.
	showing sync.Mutex
	size    protocol.Size

	mu     sync.Mutex
	viewer *viewer // nil while detached
	over   bool
	// active is when it last printed something.
	active time.Time
}

func (s *server) exec(c *conn, req request, files []*os.File) (final message, err error) {
	count := 0
	for _, stream := range req.Stdio {
		if stream == protocol.Pipe {
			count = min(count+1, len(files))
		}
	}
	pipes, leftovers := files[:count], files[count:]
	v := newViewer(c)
	defer adopt(leftovers, v.gone)
	if err := s.enter(); err != nil {
		protocol.CloseFiles(pipes)
		return final, err
	}
	se, err := s.open(v, req, pipes)
	protocol.CloseFiles(pipes)
	if err != nil {
		final.Notes, final.Last = s.leave()
		return final, err
	}
	se.attach(v, nil)
	// The process must not end before the last reports are written down.
	s.serving.Go(func() { s.follow(se) })
	return s.view(v)
}

// adopt carries on a client's copying once it has gone, for what its command left running. files are pairs of a pipe and its destination.
func adopt(files []*os.File, gone <-chan struct{}) {
	for pair := range slices.Chunk(files, 2) {
		go func() {
			defer protocol.CloseFiles(pair)
			if <-gone; len(pair) == 2 {
				_, _ = io.Copy(struct{ io.Writer }{pair[1]}, struct{ io.Reader }{pair[0]})
			}
		}()
	}
}

func (s *server) open(v *viewer, req request, pipes []*os.File) (*session, error) {
	var o sandbox.Options
	err := s.await(v.conn, v.gone, func() (err error) {
		if o, err = s.join(req.Use, false); err != nil {
			return err
		}
		return s.prepareFor(v.conn, &o)
	})
	if err != nil {
		return nil, err
	}
	live, err := s.awake()
	if err != nil {
		return nil, err
	}
	o.Notify = func(note string) { _ = send(v.conn, message{Notes: []string{note}}) } // view notices a client that has gone
	se := &session{started: time.Now(), review: o.Review}
	if o.Agent != nil {
		se.title = o.Agent.Name
	} else if o.Shell {
		se.title = "shell"
	} else {
		se.title = o.Args[0]
	}
	if t := req.Terminal; (o.Agent != nil || o.Shell) && t != nil && !t.Shared && !slices.Contains(req.Stdio[:], protocol.Pipe) {
		se.screen, se.size = replay.New(t.Size), t.Size
		se.kept, se.launched = toKeep(o), se.started
		if waiting := s.latest(0); waiting != nil && !waiting.attached() {
			o.Notify(msg.Escape(waiting.title) + " is still running here too; paddock attach returns to it")
		}
	}
	se.endChanges = live.Begin(o.LazyTitle())
	cmd := protocol.Command{Stdio: req.Stdio, Terminal: req.Terminal, Key: se.kept.Key}
	if se.process, err = live.Launch(s.ctx, o, cmd, pipes); err != nil {
		se.endChanges()
		return nil, s.checkLink(err)
	}
	if o.Agent != nil {
		if err := s.update(func(r *store.Record) { r.LastAgent = o.Agent.Name }); err != nil {
			o.Notify("warning: " + msg.Escape(err.Error()))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastSession++
	se.id, s.sessions = s.lastSession, append(s.sessions, se)
	return se, nil
}

// prepareFor does what is due between a user's joining and its first command.
func (s *server) prepareFor(c *conn, o *sandbox.Options) (err error) {
	live, err := s.running()
	if err != nil {
		return err
	}
	if err := live.Mark(s.ctx, o); err != nil {
		return err
	}
	// A shell or a command is how one looks into a failed hook.
	if err = s.runHooks(nil); err != nil && o.Agent == nil && s.hooks.failure() != nil {
		return send(c, message{Notes: []string{"warning: " + msg.Escape(err.Error())}})
	}
	return err
}

// awake returns the sandbox if a command can run in it.
func (s *server) awake() (*sandbox.Live, error) {
	live, err := s.running()
	if err != nil {
		return nil, err
	} else if s.status(false).State == Paused {
		return nil, msg.WithHint(fmt.Errorf("the sandbox %s is paused", s.box.ID), "continue it with paddock resume "+s.box.ID.String())
	}
	return live, nil
}

// latest returns the session of that id, or with 0 the one to attach to: the newest that is detached, or else the newest.
func (s *server) latest(id int) (found *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, se := range s.sessions {
		if se.id == id || id == 0 && se.screen != nil && (found == nil || !se.attached() || found.attached()) {
			found = se
		}
	}
	return found
}

func (s *server) attach(c *conn, req request) (message, error) {
	if _, err := s.running(); err != nil {
		return message{}, err
	}
	v := newViewer(c)
	se, exact := s.latest(req.Session), false
	redraw := func() []byte {
		exact, se.size = se.screen.Exact(req.Size), req.Size
		se.screen.Resize(req.Size)
		return se.screen.Redraw()
	}
	if se == nil || se.screen == nil || !se.attach(v, redraw) {
		return message{}, msg.WithHint(fmt.Errorf("the sandbox %s %w", s.box.ID, ErrNoSession), "paddock status lists what runs there")
	}
	if !exact {
		s.nudge(v, req.Size)
	}
	se.showing.Lock()
	_ = se.process.Resize(s.ctx, se.size)
	se.showing.Unlock()
	return s.view(v)
}

// nudge has a program see another width for a moment, as many draw themselves anew for nothing less.
func (s *server) nudge(v *viewer, size protocol.Size) {
	se, began := v.session, time.Now()
	size.Cols = max(size.Cols, 1) - 1
	_ = se.process.Resize(s.ctx, size)
	for answered := false; !answered && time.Since(began) < nudgePatience; {
		time.Sleep(nudgePause)
		se.mu.Lock()
		answered = se.active.After(began) || se.over || se.viewer != v
		se.mu.Unlock()
	}
}

// view serves a client until the command ends or the client goes.
func (s *server) view(v *viewer) (message, error) {
	select {
	case e := <-v.end:
		return e.final, e.err
	case <-v.gone:
	}
	se := v.session
	if !se.replace(v, nil) { // the end is on its way
		e := <-v.end
		return e.final, e.err
	}
	s.mu.Lock()
	s.lastUse = time.Now()
	paused := s.state == Paused
	s.mu.Unlock()
	// The client may have been suspended, and the command with it.
	if !paused {
		_ = se.process.Signal(s.ctx, protocol.Continue)
	}
	if se.screen == nil {
		se.process.End(s.ctx, "HUP")
	}
	return message{}, nil
}

func (se *session) attached() bool {
	se.mu.Lock()
	defer se.mu.Unlock()
	return se.viewer != nil
}

// replace changes the viewer if it is still old.
func (se *session) replace(old, v *viewer) bool {
	se.mu.Lock()
	defer se.mu.Unlock()
	if se.viewer != old || se.over {
		return false
	}
	se.viewer = v
	return true
}

// attach makes v the viewer, in place of any other. It returns false if the command has ended.
// redraw, if there is one, gives v's first output, and is called while there can be no other.
func (se *session) attach(v *viewer, redraw func() []byte) bool {
	se.attaching.Lock()
	defer se.attaching.Unlock()
	se.mu.Lock()
	old, over := se.viewer, se.over
	if !over {
		se.viewer = nil
	}
	se.mu.Unlock()
	if over {
		return false
	} else if old != nil {
		// It may be stalled, with output waiting on it.
		_ = old.socket.SetWriteDeadline(time.Now().Add(time.Second))
		old.end <- ending{err: ErrTakenOver}
	}
	se.showing.Lock()
	defer se.showing.Unlock()
	if !se.replace(nil, v) {
		return false
	}
	v.session = se
	close(v.typing)
	_ = send(v.conn, message{Session: se.id, Detachable: se.screen != nil})
	if redraw != nil {
		se.send(v, message{Output: redraw()})
	}
	return true
}

// send fails only by closing the viewer's connection, which view notices.
func (se *session) send(v *viewer, m message) {
	if se.screen != nil {
		defer time.AfterFunc(stallPatience, func() { v.socket.Close() }).Stop()
	}
	if send(v.conn, m) != nil {
		v.socket.Close()
	}
}

// follow passes a command's events on until it ends, and then leaves the sandbox for it.
func (s *server) follow(se *session) {
	status, err := se.process.Finish(s.pump(se))
	if se.endChanges != nil {
		se.endChanges()
	}
	se.mu.Lock()
	v := se.viewer
	se.over = true
	se.mu.Unlock()

	s.mu.Lock()
	s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == se })
	stopping := s.state == Stopping
	s.mu.Unlock()
	final := message{Exit: status}
	err = s.checkLink(err)
	if final.Notes, final.Last = s.leave(); stopping && err == nil {
		final.Notes = append(final.Notes, "the sandbox was stopped")
	}
	if v != nil || !stopping {
		final.Notes = append(final.Notes, se.review.Summary(context.WithoutCancel(s.ctx))...)
	}
	if v != nil {
		v.end <- ending{final, err}
	} else if se.screen != nil && !stopping {
		s.leaveNotes(append(final.Notes, fmt.Sprintf("%s ended with status %d while it was detached", msg.Escape(se.title), status)))
	} else {
		s.leaveNotes(final.Notes)
	}
}

func (s *server) pump(se *session) (int, error) {
	for {
		event, err := se.process.Next()
		if err != nil {
			return 0, err
		} else if event.Exit != nil {
			return int(*event.Exit), nil
		}
		se.showing.Lock()
		se.mu.Lock()
		v := se.viewer
		se.active = time.Now()
		se.mu.Unlock()
		if se.screen != nil {
			se.screen.Write(event.Output)
		}
		if v != nil {
			se.send(v, message{Output: event.Output, Modes: event.Modes, Stopped: event.Stopped})
		} else if event.Stopped { // there is no shell to return to
			_ = se.process.Signal(s.ctx, protocol.Continue)
		}
		se.showing.Unlock()
	}
}

func (s *server) control(req request) error {
	se := s.latest(req.Session)
	switch {
	case se == nil: // it has just ended
		return nil
	case req.Op == opSignal:
		return se.process.Signal(s.ctx, req.Signal)
	case se.screen != nil:
		se.showing.Lock()
		defer se.showing.Unlock()
		se.size = req.Size
		se.screen.Resize(req.Size)
	}
	return se.process.Resize(s.ctx, req.Size)
}
