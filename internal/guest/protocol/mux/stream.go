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

// closeFlags says how far one end of a stream has closed it.
type closeFlags uint32

const (
	sendDone    closeFlags = 1 << iota // This end has sent all of its data.
	sendAborted                        // This end sends no more, and its data may be incomplete.
	readStopped                        // This end reads no more.
)

// A Stream is one two-way stream of a Session. Like a socket, it fails with a *net.OpError. It uses its session's
// resources until it is closed.
type Stream struct {
	session *Session
	id      uint32
	stopped chan struct{}
	// reading and writing ensure that only one call at a time waits on each condition.
	reading, writing sync.Mutex

	// The session's mu guards the remaining fields.
	readable, writable    condition
	localFlags, peerFlags closeFlags
	closed, resetOnClose  bool
	received              recvBuffer
	window                int // This is the size of the receive window.
	unacked               int // These bytes have been read, but not yet returned to the peer as credit.
	credit                int // This many bytes may still be sent.
}

// A condition is a condition variable that is also signalled when its deadline passes.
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
	c.deadline = t
	c.timer = nil
	if !t.IsZero() {
		c.timer = time.AfterFunc(time.Until(t), func() {
			c.L.Lock()
			defer c.L.Unlock()
			c.Signal()
		})
	}
}

func (s *Session) addStream(id uint32) *Stream {
	stream := &Stream{session: s, id: id, stopped: make(chan struct{}), window: firstWindow, credit: firstWindow}
	stream.readable.L, stream.writable.L = &s.mu, &s.mu
	s.streams[id] = stream
	return stream
}

// ID returns the number that identifies the stream at both ends.
func (s *Stream) ID() uint32 { return s.id }

// Sibling returns the open stream with the given ID in the same session, or nil.
func (s *Stream) Sibling(id uint32) *Stream {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.session.streams[id]
}

// Stopped returns a channel that is closed once the peer has stopped reading, or this end is closed.
func (s *Stream) Stopped() <-chan struct{} { return s.stopped }

// Aborted reports whether the peer has reset the stream, or is gone.
func (s *Stream) Aborted() bool {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	return s.peerFlags&sendAborted != 0
}

// Lost reports whether the whole session has ended.
func (s *Stream) Lost() bool { return s.session.Err() != nil }

// applyPeerFlags records what the peer has closed, and wakes any blocked calls. The caller must hold the session's mu.
func (s *Stream) applyPeerFlags(flags closeFlags) {
	// A stream that has been reset cannot end cleanly afterwards.
	if s.peerFlags&sendAborted != 0 {
		flags &^= sendDone
	}
	newFlags := flags &^ s.peerFlags
	if newFlags&readStopped != 0 {
		close(s.stopped)
	}
	s.peerFlags |= flags
	s.readable.Signal()
	s.writable.Signal()
}

func opError(op string, err error) error { return &net.OpError{Op: op, Net: "link", Err: err} }

// Read returns all data that arrived before a reset, and only then the error.
func (s *Stream) Read(into []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for ; ; s.readable.Wait() {
		switch {
		case s.localFlags&readStopped != 0:
			return 0, opError("read", net.ErrClosed)
		case s.readable.expired():
			return 0, opError("read", os.ErrDeadlineExceeded)
		case s.received.size > 0 || len(into) == 0:
			n := s.received.pop(&s.session.chunks, into)
			s.grant(n)
			return n, nil
		case s.peerFlags&sendDone != 0:
			return 0, io.EOF
		case s.peerFlags&sendAborted != 0:
			return 0, opError("read", syscall.ECONNRESET)
		}
	}
}

// grant returns credit to the peer for bytes that have been read, in batches of a quarter of the window. It also grows
// the window if the reader is keeping up.
func (s *Stream) grant(read int) {
	s.unacked += read
	if s.unacked < s.window/4 {
		return
	}
	growth := 0
	if s.received.size == 0 {
		// Each stream takes only a fraction of the remaining shared window, so that later streams get some too.
		growth = min(s.unacked, maxWindow-s.window, max((sharedWindow-s.session.sharedUsed)/16-s.window, 0))
	}
	s.session.queueHeader(kindCredit, s.id, uint32(s.unacked+growth))
	s.session.sharedUsed += growth
	s.window += growth
	s.unacked = 0
}

func (s *Stream) Write(data []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	session := s.session
	session.mu.Lock()
	defer session.mu.Unlock()
	for written < len(data) {
		if err := s.waitWritable(); err != nil {
			return written, opError("write", err)
		}
		n := min(len(data)-written, s.credit, maxData)
		session.queueHeader(kindData, s.id, uint32(n))
		session.queue = append(session.queue, data[written:written+n]...)
		s.credit -= n
		written += n
	}
	return written, nil
}

// waitWritable waits until the stream has credit, and then for its turn to use the send queue. The caller must hold the
// session's mu.
func (s *Stream) waitWritable() error {
	session := s.session
	waiting := false
	defer func() {
		if waiting {
			at := slices.Index(session.waiters, s)
			session.waiters = slices.Delete(session.waiters, at, at+1)
			session.wakeNextWriter()
		}
	}()
	for ; ; s.writable.Wait() {
		switch {
		case s.closed:
			return net.ErrClosed
		case s.writable.expired():
			return os.ErrDeadlineExceeded
		case s.localFlags&sendDone != 0 || s.peerFlags&readStopped != 0:
			return syscall.EPIPE
		case s.credit == 0:
			// A credit frame will wake this call.
		case len(session.queue) < fullQueue && (len(session.waiters) == 0 || session.waiters[0] == s):
			return nil
		case !waiting:
			session.waiters = append(session.waiters, s)
			waiting = true
		}
	}
}

// sendFlags closes part of this end, and tells the peer. The caller must hold the session's mu.
func (s *Stream) sendFlags(flags closeFlags) {
	if flags&^s.localFlags != 0 {
		s.localFlags |= flags
		s.session.queueHeader(kindClose, s.id, uint32(flags))
	}
	if flags&readStopped != 0 {
		s.session.sharedUsed -= s.window - firstWindow
		s.received = recvBuffer{}
		s.window = firstWindow
	}
	s.readable.Signal()
	s.writable.Signal()
}

// update calls change with the session's mu held, unless the stream is closed.
func (s *Stream) update(change func()) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	change()
	return nil
}

// CloseWrite makes the peer read end of file after all the data that was written.
func (s *Stream) CloseWrite() error { return s.update(func() { s.sendFlags(sendDone) }) }

// CloseRead drops any unread data, and makes the peer's writes fail.
func (s *Stream) CloseRead() error { return s.update(func() { s.sendFlags(readStopped) }) }

// SetLinger with 0 makes Close reset the stream, as it does on a TCP connection.
func (s *Stream) SetLinger(seconds int) error {
	return s.update(func() { s.resetOnClose = seconds == 0 })
}

// Close ends both directions. It does not block, and data that was written is still delivered.
func (s *Stream) Close() error {
	return s.update(func() {
		last := sendDone
		if s.resetOnClose {
			last = sendAborted
		}
		s.sendFlags(last | readStopped)
		s.applyPeerFlags(readStopped)
		s.closed = true
		s.readable.setDeadline(time.Time{})
		s.writable.setDeadline(time.Time{})
		delete(s.session.streams, s.id)
	})
}

// SetReadDeadline works as it does on a net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.update(func() { s.readable.setDeadline(t) })
}

// SetWriteDeadline works as it does on a net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	return s.update(func() { s.writable.setDeadline(t) })
}

// SetDeadline works as it does on a net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	return s.update(func() {
		s.readable.setDeadline(t)
		s.writable.setDeadline(t)
	})
}
