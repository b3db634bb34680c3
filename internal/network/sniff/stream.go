// Package sniff reads what a client sends on a connection that is relayed, and holds back each
// TLS hello and HTTP request until the host that it names has been checked.
//
// No decision depends on timing. While bytes could still be the start of either protocol they
// are passed on, so other protocols never wait; what would let a server act on them is held.
package sniff

import (
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"time"
)

const (
	// MaxHead bounds the bytes of a request's line and headers.
	MaxHead = 128 << 10
	// maxHello bounds the records that carry a TLS hello.
	maxHello = 128 << 10
	// HeadTimeout bounds the time to finish a hello or a request's head, once it has begun.
	HeadTimeout = 30 * time.Second

	minRead = 2 << 10
	maxRead = 64 << 10
)

// ErrMalformed is for TLS or HTTP that is too long, or that a server might read differently than we do.
var ErrMalformed = errors.New("the TLS hello or HTTP request is malformed, ambiguous or too long")

// A Claim is what one hello or request says about where it is going.
type Claim struct {
	// Hosts holds each host named, as sent. In HTTP it may have a port.
	Hosts []string
	// Header and Target are set for a request.
	Header http.Header
	Target string
}

// A Stream is a client's connection, with the bytes that were read ahead.
type Stream struct {
	conn     net.Conn
	buf      []byte // read, and not yet dealt with
	sent     int    // how much of buf was passed on early
	space    []byte // the array that buf returns to when it is empty
	protocol Protocol
	requests int
}

// New returns the Stream of c, which must not be read in any other way.
func New(c net.Conn) *Stream {
	return &Stream{conn: c}
}

// Read returns the bytes that were not dealt with, then the rest. After a refusal they start with what was refused.
func (s *Stream) Read(p []byte) (int, error) {
	if len(s.buf) == 0 {
		s.buf, s.space = nil, nil
		return s.conn.Read(p)
	}
	n := copy(p, s.buf)
	s.buf = s.buf[n:]
	return n, nil
}

// ReadAhead reads until the connection fails or ends, which is an error, or until it holds as much as it should.
func (s *Stream) ReadAhead() error { return s.need(maxRead) }

// Protocol returns what the client was last seen to speak.
func (s *Stream) Protocol() Protocol { return s.protocol }

// Buffered returns the number of bytes that were read ahead.
func (s *Stream) Buffered() int { return len(s.buf) }

// Requests returns the number of HTTP/1 requests that were passed on.
func (s *Stream) Requests() int { return s.requests }

// Forward copies to dst for as long as there is something to check, and returns any error of check as it is.
// Nil means that nothing is held, and that the rest of the connection can be copied unread.
func (s *Stream) Forward(dst io.Writer, check func(Claim) error) error {
	for {
		protocol, err := s.sniff(dst)
		if err != nil {
			return err
		}
		switch protocol {
		case HTTP:
			if err := s.forwardRequests(dst, check); err != nil {
				return err
			}
			// The server may decline a change of protocol, so what follows is looked at afresh.
			continue
		case HTTP2:
			return s.forwardFrames(dst, check)
		case TLS:
			hello, err := s.Hello()
			if err == nil && hello.ServerName != "" {
				err = check(Claim{Hosts: []string{hello.ServerName}})
			}
			if err != nil {
				return err
			}
		case Other:
		}
		err = s.pass(dst, len(s.buf))
		s.buf, s.space = nil, nil
		return err
	}
}

// fill reads at least one more byte.
func (s *Stream) fill() error {
	if len(s.buf) == 0 {
		s.buf = s.space
	}
	if cap(s.buf)-len(s.buf) < minRead {
		s.buf = slices.Grow(s.buf, max(minRead, len(s.buf)))
		s.space = s.buf[:0]
	}
	for {
		n, err := s.conn.Read(s.buf[len(s.buf):cap(s.buf)])
		s.buf = s.buf[:len(s.buf)+n]
		if n > 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *Stream) need(n int) error {
	for len(s.buf) < n {
		if err := s.fill(); err != nil {
			return err
		}
	}
	return nil
}

// pass sends on the first n bytes of buf, less those sent early.
func (s *Stream) pass(dst io.Writer, n int) (err error) {
	if n > s.sent {
		_, err = dst.Write(s.buf[s.sent:n])
	}
	s.drop(n)
	return err
}

func (s *Stream) drop(n int) {
	s.buf, s.sent = s.buf[n:], max(s.sent-n, 0)
}

// passBody sends on the next n bytes as they come.
func (s *Stream) passBody(dst io.Writer, n int64) error {
	if n > maxRead && cap(s.space) < maxRead {
		s.space = make([]byte, 0, maxRead)
	}
	for n > 0 {
		if err := s.need(1); err != nil {
			return err
		}
		part := min(n, int64(len(s.buf)))
		if err := s.pass(dst, int(part)); err != nil {
			return err
		}
		n -= part
	}
	return nil
}

// hurry starts HeadTimeout, and returns what stops it.
// A deadline fails only on a closed connection, which the next read reports.
func (s *Stream) hurry() (stop func()) {
	_ = s.conn.SetReadDeadline(time.Now().Add(HeadTimeout))
	return func() { _ = s.conn.SetReadDeadline(time.Time{}) }
}
