// Package sniff parses what a client sends on a connection that the gateway relays. It holds back each TLS hello and
// HTTP request until the host that it names has been checked. Start with [Stream.Forward].
//
// No decision depends on timing. Bytes that could still be the start of TLS or HTTP are forwarded immediately, so other
// protocols never wait. Only the bytes that would let a server act on a hello or request are held back.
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

// ErrMalformed reports TLS or HTTP that is too long, or that a server might parse differently from this package.
var ErrMalformed = errors.New("the TLS hello or HTTP request is malformed, ambiguous or too long")

// A Claim is what one TLS hello or HTTP request says about its destination.
type Claim struct {
	// Hosts holds each host that is named, as it was sent. In HTTP, a host may include a port.
	Hosts []string
	// Header and Target are set for a request.
	Header http.Header
	Target string
}

// A Stream is a client's connection, with the bytes that were read ahead.
type Stream struct {
	conn     net.Conn
	buf      []byte // read from conn, and not yet consumed
	sent     int    // how much of buf has been forwarded early
	backing  []byte // the array that buf reuses when it is empty
	protocol Protocol
	requests int
}

// New returns a Stream that reads from c. After that, c must be read only through the Stream.
func New(c net.Conn) *Stream {
	return &Stream{conn: c}
}

// Read returns the buffered bytes, and then the rest of the connection. After Forward has refused a hello or request,
// the bytes start with that hello or request.
func (s *Stream) Read(p []byte) (int, error) {
	if len(s.buf) == 0 {
		s.buf, s.backing = nil, nil
		return s.conn.Read(p)
	}
	n := copy(p, s.buf)
	s.buf = s.buf[n:]
	return n, nil
}

// ReadAhead buffers what the client sends. It returns nil when the buffer is full, and an error if the connection fails
// or ends first.
func (s *Stream) ReadAhead() error { return s.fillTo(maxRead) }

// Protocol returns what the client was last seen to speak.
func (s *Stream) Protocol() Protocol { return s.protocol }

// Buffered returns the number of bytes that were read ahead.
func (s *Stream) Buffered() int { return len(s.buf) }

// Requests returns the number of HTTP/1 requests that were passed on.
func (s *Stream) Requests() int { return s.requests }

// Forward copies to dst for as long as there is something to check, and calls check before each hello or request is
// completed. It returns an error from check unwrapped. A nil result means that nothing is buffered, and that the caller
// can copy the rest of the connection without parsing it.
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
			// The server may decline to change protocols, so detect the protocol again.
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
		err = s.forwardBuffered(dst, len(s.buf))
		s.buf, s.backing = nil, nil
		return err
	}
}

// fill reads at least one more byte.
func (s *Stream) fill() error {
	if len(s.buf) == 0 {
		s.buf = s.backing
	}
	if cap(s.buf)-len(s.buf) < minRead {
		s.buf = slices.Grow(s.buf, max(minRead, len(s.buf)))
		s.backing = s.buf[:0]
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

// fillTo reads until buf holds at least n bytes.
func (s *Stream) fillTo(n int) error {
	for len(s.buf) < n {
		if err := s.fill(); err != nil {
			return err
		}
	}
	return nil
}

// forwardBuffered consumes the first n bytes of buf, and forwards those that were not forwarded early.
func (s *Stream) forwardBuffered(dst io.Writer, n int) (err error) {
	if n > s.sent {
		_, err = dst.Write(s.buf[s.sent:n])
	}
	s.discard(n)
	return err
}

// discard consumes the first n bytes of buf.
func (s *Stream) discard(n int) {
	s.buf, s.sent = s.buf[n:], max(s.sent-n, 0)
}

// forwardBody forwards the next length bytes as they arrive.
func (s *Stream) forwardBody(dst io.Writer, length int64) error {
	if length > maxRead && cap(s.backing) < maxRead {
		s.backing = make([]byte, 0, maxRead)
	}
	for length > 0 {
		if err := s.fillTo(1); err != nil {
			return err
		}
		part := min(length, int64(len(s.buf)))
		if err := s.forwardBuffered(dst, int(part)); err != nil {
			return err
		}
		length -= part
	}
	return nil
}

// startHeadTimeout sets a read deadline of HeadTimeout, and returns a function that clears it. Setting a deadline fails
// only on a closed connection, which the next read reports.
func (s *Stream) startHeadTimeout() (stop func()) {
	_ = s.conn.SetReadDeadline(time.Now().Add(HeadTimeout))
	return func() { _ = s.conn.SetReadDeadline(time.Time{}) }
}
