package sniff

import (
	"crypto/tls"
	"errors"
	"net"
)

// A Hello holds the unencrypted fields of a TLS ClientHello.
type Hello struct {
	ServerName string
	Protocols  []string
}

// Hello parses a whole TLS hello, however it is split across records. The bytes stay in the Stream.
func (s *Stream) Hello() (Hello, error) {
	defer s.startHeadTimeout()()
	var hello *Hello
	peek := &peekConn{Conn: s.conn, stream: s}
	// The handshake is run only for its parser, and always fails.
	_ = tls.Server(peek, &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		hello = &Hello{ServerName: h.ServerName, Protocols: h.SupportedProtos}
		return nil, errors.ErrUnsupported
	}}).Handshake()
	switch {
	case hello != nil:
		return *hello, nil
	case peek.err != nil:
		return Hello{}, peek.err
	default:
		return Hello{}, ErrMalformed
	}
}

// A peekConn reads from a Stream without consuming it, and discards writes.
type peekConn struct {
	net.Conn
	stream *Stream
	offset int
	err    error
}

func (c *peekConn) Read(p []byte) (int, error) {
	if c.offset >= maxHello {
		return 0, ErrMalformed
	}
	c.err = c.stream.fillTo(c.offset + 1)
	if c.err != nil {
		return 0, c.err
	}
	n := copy(p, c.stream.buf[c.offset:])
	c.offset += n
	return n, nil
}

func (*peekConn) Write(p []byte) (int, error) { return len(p), nil }
