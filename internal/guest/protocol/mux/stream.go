package mux

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A shut is what one end has said of a stream.
type shut uint32

const (
	ended   shut = 1 << iota // it has sent all that it had
	aborted                  // it sends no more, and what it sent may not be whole
	stopped                  // it reads no more
)

// A Stream fails as a socket does, with a *net.OpError. It counts against its session until it is closed.
type Stream struct {
	session *Session
	id      uint32
	stopped chan struct{}
	// reading and writing let one call at a time wait on each condition.
	reading, writing sync.Mutex

	readable, writable condition
	said, heard        shut
	closed, abrupt     bool
	inbox              inbox
	window             int
	owed               int // bytes that are read, and not yet granted again
	credit             int // bytes that may be sent
}

// A condition is waited for until its deadline.
type condition struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (c *condition) expired() bool { return !c.deadline.IsZero() && !time.Now().Before(c.deadline) }

func (c *condition) setDeadline(t time.Time) {
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.deadline, c.timer = t, nil; !t.IsZero() {
		c.timer = time.AfterFunc(time.Until(t), func() {
			c.L.Lock()
			defer c.L.Unlock()
			c.Signal()
		})
	}
}

func (s *Session) add(id uint32) *Stream {
	stream := &Stream{session: s, id: id, stopped: make(chan struct{}), window: firstWindow, credit: firstWindow}
	stream.readable.L, stream.writable.L = &s.mu, &s.mu
	s.streams[id] = stream
	return stream
}

// ID names the stream at both ends.
func (s *Stream) ID() uint32 { return s.id }

// Sibling returns the open stream of that ID in the same session, or nil.
func (s *Stream) Sibling(id uint32) *Stream {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.session.streams[id]
}

// Stopped is closed once the peer reads no more, or this end is closed.
func (s *Stream) Stopped() <-chan struct{} { return s.stopped }

// Aborted reports whether the peer has reset the stream, or is gone.
func (s *Stream) Aborted() bool {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.heard&aborted != 0
}

// Lost reports whether the whole session has ended.
func (s *Stream) Lost() bool { return s.session.Err() != nil }

func (s *Stream) hear(news shut) {
	if s.heard&aborted != 0 {
		news &^= ended
	}
	if news&^s.heard&stopped != 0 {
		close(s.stopped)
	}
	s.heard |= news
	s.readable.Signal()
	s.writable.Signal()
}

func failed(op string, err error) error { return &net.OpError{Op: op, Net: "link", Err: err} }

// Read returns all that came before a reset, and only then the error.
func (s *Stream) Read(into []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for ; ; s.readable.Wait() {
		switch {
		case s.said&stopped != 0:
			return 0, failed("read", net.ErrClosed)
		case s.readable.expired():
			return 0, failed("read", os.ErrDeadlineExceeded)
		case s.inbox.size > 0 || len(into) == 0:
			n := s.inbox.pop(&s.session.chunks, into)
			s.grant(n)
			return n, nil
		case s.heard&ended != 0:
			return 0, io.EOF
		case s.heard&aborted != 0:
			return 0, failed("read", syscall.ECONNRESET)
		}
	}
}

// grant lets the peer replace what has been read.
func (s *Stream) grant(read int) {
	if s.owed += read; s.owed < s.window/4 {
		return
	}
	growth := 0
	if s.inbox.size == 0 {
		// Each takes a part of what is left, so that late streams get some too.
		growth = min(s.owed, maxWindow-s.window, max((sharedWindow-s.session.lent)/16-s.window, 0))
	}
	s.session.put(kindCredit, s.id, uint32(s.owed+growth))
	s.session.lent += growth
	s.window, s.owed = s.window+growth, 0
}

func (s *Stream) Write(data []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	session := s.session
	session.mu.Lock()
	defer session.mu.Unlock()
	for written < len(data) {
		if err := s.awaitTurn(); err != nil {
			return written, failed("write", err)
		}
		n := min(len(data)-written, s.credit, maxData)
		session.put(kindData, s.id, uint32(n))
		session.queue = append(session.queue, data[written:written+n]...)
		s.credit, written = s.credit-n, written+n
	}
	return written, nil
}

// awaitTurn waits for credit, and then in line for room in the queue.
func (s *Stream) awaitTurn() error {
	session, inLine := s.session, false
	defer func() {
		if inLine {
			at := slices.Index(session.line, s)
			session.line = slices.Delete(session.line, at, at+1)
			session.callNext()
		}
	}()
	for ; ; s.writable.Wait() {
		switch {
		case s.closed:
			return net.ErrClosed
		case s.writable.expired():
			return os.ErrDeadlineExceeded
		case s.said&ended != 0 || s.heard&stopped != 0:
			return syscall.EPIPE
		case s.credit == 0:
		case len(session.queue) < fullQueue && (len(session.line) == 0 || session.line[0] == s):
			return nil
		case !inLine:
			session.line, inLine = append(session.line, s), true
		}
	}
}

func (s *Stream) say(news shut) {
	if news&^s.said != 0 {
		s.said |= news
		s.session.put(kindShut, s.id, uint32(news))
	}
	if news&stopped != 0 {
		s.session.lent -= s.window - firstWindow
		s.inbox, s.window = inbox{}, firstWindow
	}
	s.readable.Signal()
	s.writable.Signal()
}

func (s *Stream) locked(change func()) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	change()
	return nil
}

// CloseWrite has the peer read the end, after all that was written.
func (s *Stream) CloseWrite() error { return s.locked(func() { s.say(ended) }) }

// CloseRead drops what is unread, and has the peer's writes fail.
func (s *Stream) CloseRead() error { return s.locked(func() { s.say(stopped) }) }

// SetLinger with 0 makes Close a reset.
func (s *Stream) SetLinger(seconds int) error { return s.locked(func() { s.abrupt = seconds == 0 }) }

// Close ends both directions. It does not wait, and what was written is still delivered.
func (s *Stream) Close() error {
	return s.locked(func() {
		last := ended
		if s.abrupt {
			last = aborted
		}
		s.say(last | stopped)
		s.hear(stopped)
		s.closed = true
		s.readable.setDeadline(time.Time{})
		s.writable.setDeadline(time.Time{})
		delete(s.session.streams, s.id)
	})
}

// SetReadDeadline is that of a net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.locked(func() { s.readable.setDeadline(t) })
}

// SetWriteDeadline is that of a net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.locked(func() { s.writable.setDeadline(t) })
}

// SetDeadline is that of a net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	return s.locked(func() {
		s.readable.setDeadline(t)
		s.writable.setDeadline(t)
	})
}
