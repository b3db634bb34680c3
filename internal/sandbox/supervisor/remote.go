package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// Exec runs the Use's command, and returns its status.
func (v Visit) Exec(ctx context.Context, streams console.Streams) (int, error) {
	return v.attend(ctx, streams, func(cmd protocol.Command, files []*os.File) (*conn, message, error) {
		conn, started, err := v.call(request{Op: opExec, Use: v.use, Stdio: cmd.Stdio, Terminal: cmd.Terminal}, files, v.prepare)
		if started.Detachable { // none of the command's output has been read yet
			v.show([]string{`Ctrl-\ leaves this running, and paddock attach returns to it`})
		}
		return conn, started, err
	})
}

// Attach returns to a session, or with 0 to the latest, and returns its status.
func (c Client) Attach(ctx context.Context, session int, streams console.Streams) (int, error) {
	return c.attend(ctx, streams, func(cmd protocol.Command, _ []*os.File) (*conn, message, error) {
		if cmd.Terminal == nil || cmd.Terminal.Shared {
			return nil, message{}, msg.WithHint(errors.New("attach needs a terminal of its own"), "to run a command without one, use paddock exec")
		}
		return c.call(request{Op: opAttach, Session: session, Size: cmd.Terminal.Size}, nil, nil)
	})
}

func (c Client) attend(ctx context.Context, streams console.Streams, begin func(protocol.Command, []*os.File) (*conn, message, error)) (int, error) {
	user, err := console.Open(streams)
	if err != nil {
		return 0, err
	}
	var cmd protocol.Command
	pipes := user.Describe(&cmd)
	conn, started, err := begin(cmd, slices.Concat(pipes, user.Leftovers()))
	if err != nil {
		return 0, cmp.Or(err, user.Close())
	}
	defer conn.socket.Close()
	r := &remote{client: c, conn: conn, session: started.Session, last: make(chan []string, 1)}
	user.CatchSignals()
	user.Detachable = started.Detachable
	status, err := user.Attend(ctx, r, r)
	err = cmp.Or(err, user.Close())
	if err != nil && started.Detachable && r.cut.Load() && c.has(r.session) {
		err = fmt.Errorf("%w, as this terminal took no output for %v", console.ErrDetached, stallPatience)
	}
	if errors.Is(err, console.ErrDetached) || errors.Is(err, ErrTakenOver) {
		c.show([]string{fmt.Sprintf("%v; it runs on, and paddock attach %s returns to it", err, c.Box.ID)})
		return 0, nil
	} else if errors.Is(err, sandbox.ErrAsleep) {
		c.show([]string{fmt.Sprintf("%v; paddock attach %s carries on from there", err, c.Box.ID)})
		return 0, nil
	}
	select {
	case notes := <-r.last:
		c.show(notes)
	default:
	}
	return status, err
}

func (c Client) has(session int) bool {
	return slices.ContainsFunc(c.Status(false).Sessions, func(s Session) bool { return s.ID == session })
}

// remote is a session as a console sees it.
type remote struct {
	client  Client
	conn    *conn
	session int
	// last has the notes of the last message, which are shown when the terminal is the user's again.
	last chan []string
	// cut says that the connection ended without a last message.
	cut atomic.Bool
}

func (r *remote) Next() (protocol.Event, error) {
	m, err := r.client.next(r.conn)
	if m.Done {
		r.last <- m.Notes
		return protocol.Event{Exit: new(uint8(m.Exit))}, err
	}
	r.cut.Store(err != nil)
	return protocol.Event{Output: m.Output, Modes: m.Modes, Stopped: m.Stopped}, err
}

func (r *remote) Write(typed []byte) (int, error) { return len(typed), send(r.conn, keys(typed)) }

func (r *remote) control(req request) error {
	req.Session = r.session
	// If the sandbox is on its way down, Next says so.
	if err := r.client.do(req, nil); !errors.Is(err, ErrNotRunning) {
		return err
	}
	return nil
}

func (r *remote) Signal(_ context.Context, signal protocol.Signal) error {
	return r.control(request{Op: opSignal, Signal: signal})
}

func (r *remote) Resize(_ context.Context, size protocol.Size) error {
	return r.control(request{Op: opResize, Size: size})
}

// Pause stops this command alone: others may be at work in the sandbox, and its supervisor runs on.
func (r *remote) Pause(ctx context.Context) error { return r.Signal(ctx, protocol.Stop) }

func (r *remote) Resume(ctx context.Context) error { return r.Signal(ctx, protocol.Continue) }
