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
	// watchFile is in the state directory. Each open watch has a read lock on it.
	watchFile = "watch.lock"
	// questionPause bounds how often a sandbox can have its questions sent.
	questionPause = 50 * time.Millisecond
)

// AnnounceWatch tells sandboxes that start from now on to wait a moment for a watcher, until the result is closed.
// Their first connection would otherwise come before any watch has found them.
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

func (s *server) watchAnnounced() bool {
	file, err := os.Open(filepath.Join(s.store.State, watchFile))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

func (s *server) recordApproval(e audit.Event) {
	if err := audit.Append(s.box.Dir, e); err != nil {
		s.leaveNotes([]string{"an approval is not in the log (" + e.Detail() + "): " + msg.Escape(err.Error())})
	}
}

// watch sends the questions whenever they change. A watcher is no user, so it keeps nothing running.
func (s *server) watch(c *conn) error {
	if _, err := s.running(); err != nil {
		return err
	}
	wake, leave := s.approvals.watch()
	defer leave()
	gone := c.gone()
	for {
		select {
		case <-gone:
			return nil
		case <-s.stopped:
			return nil
		case <-wake:
		}
		_ = c.socket.SetWriteDeadline(time.Now().Add(notePatience))
		err := send(c, message{Questions: s.approvals.questions()})
		if err != nil {
			return err
		}
		_ = c.socket.SetWriteDeadline(time.Time{})
		time.Sleep(questionPause)
	}
}

// answer has the client do the saving, once the question is its own: of two watchers only one saves a rule.
func (s *server) answer(c *conn, req request) error {
	return s.approvals.answer(req.Question, req.Answer, func() error {
		if err := send(c, message{}); err != nil {
			return err
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(HoldTime))
		if _, err := receive[keys](c); err != nil {
			return err
		}
		_, err := s.reload(Use{})
		return err
	})
}

// Watch has connections held for a decision, until ctx ends or the sandbox stops. It calls show
// with all the open questions, at first and after each change.
func (c Client) Watch(ctx context.Context, show func([]Question)) error {
	conn, err := c.connect(request{Op: opWatch})
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	defer context.AfterFunc(ctx, func() { conn.socket.Close() })()
	for {
		m, err := c.next(conn)
		if err != nil || m.Done {
			return err
		}
		show(m.Questions)
	}
}

// Answer decides a question, unless that has been done. For an answer that is Saved it calls save,
// and has the sandbox follow the rule. If either fails, the connections are refused.
func (c Client) Answer(q Question, answer Answer, save func() error) error {
	conn, err := c.connect(request{Op: opAnswer, Question: q.ID, Answer: answer})
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	_ = conn.socket.SetDeadline(time.Now().Add(HoldTime))
	if m, err := c.next(conn); err != nil || m.Done {
		return err
	}
	if err := save(); err != nil {
		return err
	}
	if err := send(conn, keys("saved")); err != nil {
		return errors.New("the rule is saved, but the sandbox has gone")
	}
	_, err = c.next(conn)
	return err
}

func (c Client) connect(req request) (*conn, error) {
	socket, err := dial(c.Box)
	if err != nil {
		return nil, notRunning(c.Box.ID)
	}
	return c.open(socket, req, nil)
}
