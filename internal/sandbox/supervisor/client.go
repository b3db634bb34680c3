package supervisor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// answerPatience is how long a supervisor has to answer at all.
	answerPatience = 10 * time.Second
	// statusPatience is shorter, as one supervisor that hangs must not hold up a list.
	statusPatience = 3 * time.Second
	// turnPatience is how long another's start or stop is waited for.
	turnPatience = 30 * time.Second
	pollInterval = 2 * time.Millisecond
)

// Client reaches one sandbox's supervisor.
type Client struct {
	Store store.Store
	Box   store.Sandbox
	// Notify shows the user escaped lines.
	Notify func(string)
	// dialed, if set, sees each connection before it is used. Its error ends the request.
	dialed func(*net.UnixConn) error
}

// open sends a request on socket.
func (c Client) open(socket *net.UnixConn, req request, files []*os.File) (*conn, error) {
	if c.dialed != nil {
		if err := c.dialed(socket); err != nil {
			socket.Close()
			return nil, err
		}
	}
	conn, patience := newConn(socket), answerPatience
	if req.Op == opStatus {
		patience = statusPatience
	}
	_ = socket.SetDeadline(time.Now().Add(patience))
	version, err := conn.greet(req, files)
	stop := "stop it with paddock down " + c.Box.ID.String()
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = msg.WithHint(fmt.Errorf("the sandbox %s does not answer", c.Box.ID), stop)
	case err != nil: // it stopped with this connection in its queue
		err = notRunning(c.Box.ID)
	case version != protocolVersion:
		err = msg.WithHint(fmt.Errorf("the sandbox %s %w", c.Box.ID, ErrIncompatible), stop+", and start it again")
	case req.Op == opStatus:
		return conn, nil
	default:
		return conn, socket.SetDeadline(time.Time{})
	}
	socket.Close()
	return nil, err
}

// next returns the next message, having shown its notes. A failure is an error.
func (c Client) next(conn *conn) (message, error) {
	m, err := receive[message](conn)
	if err != nil {
		return m, c.lost(err)
	}
	if m.Last {
		_ = conn.socket.SetReadDeadline(time.Now().Add(answerPatience))
		_, _ = io.Copy(io.Discard, conn.socket)
	}
	return m, m.Failure.err()
}

func (c Client) show(notes []string) {
	for _, note := range notes {
		if c.Notify != nil {
			c.Notify(note)
		}
	}
}

func (c Client) lost(cause error) error {
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		return cause
	}
	err := fmt.Errorf("the supervisor of the sandbox %s has gone", c.Box.ID)
	said, _ := os.ReadFile(filepath.Join(c.Box.Dir, errorsFile))
	if line, _, _ := strings.Cut(string(said), "\n"); line != "" {
		err = fmt.Errorf("%w, saying: %s", err, msg.Escape(line))
	}
	return msg.WithHint(err, "run the command again; the project and the sandbox's home are kept")
}

// until reads up to the last message, or the one that says that a command runs.
func (c Client) until(conn *conn) (message, error) {
	for {
		m, err := c.next(conn)
		if c.show(m.Notes); err != nil || m.Done || m.Session != 0 {
			return m, err
		}
	}
}

// do makes a request whose only result is its error. See call for prepare.
func (c Client) do(req request, prepare func(*Use) error) error {
	conn, _, err := c.call(req, nil, prepare)
	if err == nil {
		conn.socket.Close()
	}
	return err
}

// call makes a request, and reads as until does. With prepare it starts a supervisor where there is
// none, and waits for one that is stopping to end. prepare is called before it takes the lock.
func (c Client) call(req request, files []*os.File, prepare func(*Use) error) (*conn, message, error) {
	for deadline, prepared := time.Now().Add(turnPatience), false; ; time.Sleep(pollInterval) {
		socket, err := dial(c.Box)
		spawned := false
		if err != nil && prepare != nil {
			if !prepared {
				if err := prepare(&req.Use); err != nil {
					return nil, message{}, err
				}
				deadline, prepared = time.Now().Add(turnPatience), true
			}
			if socket, err = spawn(c.Store, c.Box); err != nil && !errors.Is(err, errHeld) {
				return nil, message{}, msg.WithHint(fmt.Errorf("starting the supervisor: %w", err), "check that "+c.Box.Dir+" is yours, and on a disk with room")
			}
			spawned = err == nil
		}
		var conn *conn
		var m message
		if err != nil {
			err = notRunning(c.Box.ID)
		} else if conn, err = c.open(socket, req, files); err == nil {
			if m, err = c.until(conn); err != nil {
				socket.Close()
			}
		} else if spawned && c.crashedAtStart() {
			return nil, m, c.lost(err)
		}
		if !errors.Is(err, ErrNotRunning) || prepare == nil {
			return conn, m, err
		} else if time.Now().After(deadline) {
			return nil, m, msg.WithHint(fmt.Errorf("the sandbox %s neither answers nor ends", c.Box.ID), "stop it with paddock down "+c.Box.ID.String())
		}
	}
}

func (c Client) crashedAtStart() bool {
	info, err := os.Stat(filepath.Join(c.Box.Dir, errorsFile))
	return err == nil && info.Size() > 0
}

// Pause stops every process in the sandbox.
func (c Client) Pause() error { return c.do(request{Op: opPause}, nil) }

// Resume continues them.
func (c Client) Resume() error { return c.do(request{Op: opResume}, nil) }

// Reload has the sandbox follow the stored rules. One that is not running takes them up at its start.
func (c Client) Reload(openConfirmed bool) error {
	if err := c.do(request{Op: opReload, Use: Use{OpenConfirmed: openConfirmed}}, nil); !errors.Is(err, ErrNotRunning) {
		return err
	}
	return nil
}

// Down stops the sandbox, and reports whether it was running. It speaks no protocol, so it stops any build's.
func (c Client) Down() (was bool, err error) {
	lock, was, err := c.halt()
	if err != nil {
		return was, err
	}
	defer lock.Close()
	if err := os.RemoveAll(c.Box.Snapshot()); err != nil {
		return was, err
	}
	err = c.Box.Update(func(r *store.Record) error {
		was = was || r.Wanted.Asleep != nil
		if r.Wanted = (store.Wanted{}); r.Observed.Running || r.Observed.Reason != "" {
			r.Observed = store.Observed{Since: time.Now().UTC().Truncate(time.Second)}
		}
		return nil
	})
	return was, err
}

// Restart stops the sandbox, and leaves it to its next use to start it as it was.
func (c Client) Restart() error {
	lock, _, err := c.halt()
	if err == nil {
		lock.Close()
	}
	return err
}

// halt stops the sandbox and returns its lock, so that none starts until that is closed.
func (c Client) halt() (lock *os.File, was bool, err error) {
	const killAfter = turnPatience / 2
	for began, asked := time.Now(), ""; ; time.Sleep(pollInterval) {
		if lock, err = takeLock(c.Box, unix.LOCK_EX); !errors.Is(err, errHeld) {
			break
		} else if time.Since(began) > turnPatience {
			return nil, was, msg.WithHint(fmt.Errorf("the sandbox %s does not stop", c.Box.ID), "see who holds "+filepath.Join(c.Box.Dir, lockFile))
		}
		box, err := c.Store.Find(c.Box.ID)
		if err != nil {
			return nil, was, err
		}
		switch seen := box.Record.Observed; {
		case !seen.Running:
		case seen.Birth != asked:
			asked, was = seen.Birth, signalExactly(seen, syscall.SIGTERM) || was
			signalExactly(seen, syscall.SIGCONT)
		case time.Since(began) > killAfter:
			signalExactly(seen, syscall.SIGKILL)
		}
	}
	if err != nil {
		return nil, was, err
	}
	os.Remove(filepath.Join(c.Box.Dir, socketFile))
	c.show(takeNotes(c.Box))
	return lock, was, nil
}

// signalExactly signals a supervisor, and no later process with its id. The handle is taken before the check.
func signalExactly(seen store.Observed, signal syscall.Signal) bool {
	process, err := os.FindProcess(seen.PID)
	if err != nil {
		return false
	}
	defer process.Release() //nolint:errcheck // only a handle
	return seen.Birth != "" && birth(seen.PID) == seen.Birth && process.Signal(signal) == nil
}

// Unread returns what happened in the sandbox while nobody was there to be told, once.
func (c Client) Unread() []string { return takeNotes(c.Box) }
