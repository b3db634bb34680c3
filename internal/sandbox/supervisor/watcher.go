package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// watchFile is a file in the state directory on which each open `paddock watch` holds a read lock. It is an fcntl
	// lock and not one of safefs's, because a supervisor must test for it without taking it, which flock cannot do.
	watchFile = "watch.lock"
	// questionSendInterval is the minimum time between two updates of a sandbox's questions to one watcher.
	questionSendInterval = 50 * time.Millisecond
)

// AnnounceWatch makes sandboxes hold connections briefly for a watcher that has not connected yet, until the result is
// closed. Without it, a new sandbox's first connection would be refused before any watch had found the sandbox.
func AnnounceWatch(st store.Store) (io.Closer, error) {
	file, err := os.OpenFile(filepath.Join(st.State, watchFile), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// watchAnnounced reports whether any process holds the lock of AnnounceWatch.
func (s *server) watchAnnounced() bool {
	file, err := os.Open(filepath.Join(s.store.State, watchFile))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK
}

func (s *server) recordApproval(e audit.Event) {
	if err := audit.Append(s.box.Dir, e); err != nil {
		s.saveNotes([]string{"an approval is not in the log (" + e.Detail() + "): " + msg.Escape(err.Error())})
	}
}

// watch handles opWatch: it sends the open questions whenever they change. A watcher does not count as a user, so it
// does not keep the sandbox running.
func (s *server) watch(peer *conn) error {
	if _, err := s.running(); err != nil {
		return err
	}
	wake, leave := s.approvals.watch()
	defer leave()
	gone := peer.hangUpChan()
	for {
		select {
		case <-gone:
			return nil
		case <-s.stopped:
			return nil
		case <-wake:
		}
		_ = peer.socket.SetWriteDeadline(time.Now().Add(noteWriteTimeout))
		err := send(peer, message{Questions: s.approvals.questions()})
		if err != nil {
			return err
		}
		_ = peer.socket.SetWriteDeadline(time.Time{})
		time.Sleep(questionSendInterval)
	}
}

// answer handles opAnswer. If the answer is stored as a rule, the client saves the rule, but only after the supervisor
// has told it that the question is claimed. That way only one of two watchers saves a rule.
func (s *server) answer(c *conn, req request) error {
	return s.approvals.answer(req.Question, req.Answer, func() error {
		if err := send(c, message{}); err != nil {
			return err
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(HoldTime))
		if _, err := receive[keystrokes](c); err != nil {
			return err
		}
		_, err := s.reload(Use{})
		return err
	})
}

// Watch makes the sandbox hold connections for a decision, until ctx ends or the sandbox stops. It calls show with all
// open questions, once at first and again after each change.
func (c Client) Watch(ctx context.Context, show func([]Question)) error {
	conn, err := c.connect(request{Op: opWatch})
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	stopWatching := context.AfterFunc(ctx, func() { conn.socket.Close() })
	defer stopWatching()
	for {
		m, err := c.readMessage(conn)
		if err != nil || m.Done {
			return err
		}
		show(m.Questions)
	}
}

// Answer decides a question, unless it has already been decided. For an answer that is stored as a rule, it calls save
// and then has the sandbox reload its rules. If either step fails, the connections are refused.
func (c Client) Answer(q Question, answer Answer, save func() error) error {
	conn, err := c.connect(request{Op: opAnswer, Question: q.ID, Answer: answer})
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	_ = conn.socket.SetDeadline(time.Now().Add(HoldTime))
	if m, err := c.readMessage(conn); err != nil || m.Done {
		return err
	}
	if err := save(); err != nil {
		return err
	}
	if err := send(conn, keystrokes("saved")); err != nil {
		return errors.New("the rule is saved, but the sandbox has gone")
	}
	_, err = c.readMessage(conn)
	return err
}

// connect sends a request to a running supervisor, and leaves reading the reply to the caller.
func (c Client) connect(req request) (*conn, error) {
	socket, err := dial(c.Box)
	if err != nil {
		return nil, errNotRunning(c.Box.ID)
	}
	return c.sendRequest(socket, req, nil)
}
