package gateway

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

// A framedConn passes HTTP/1 requests to net/http only if their length is unambiguous. net/http would otherwise resolve
// the ambiguity silently. Reads come from checked, and writes go to the embedded Conn.
type framedConn struct {
	net.Conn
	checked net.Conn
}

func (c framedConn) Read(p []byte) (int, error)        { return c.checked.Read(p) }
func (c framedConn) SetReadDeadline(t time.Time) error { return c.checked.SetReadDeadline(t) }
func (c framedConn) NetConn() net.Conn                 { return c.Conn }

func (c framedConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c framedConn) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

// serveFramed serves HTTP/1 on conn until the first ambiguous request, which it reports as the Event where. conn is
// either web itself or a TLS connection on top of it.
func (g *Gateway) serveFramed(conn net.Conn, web *webConn, where Event) {
	checked, feed := net.Pipe()
	defer func() { _ = checked.Close() }()
	g.tasks.Go(func() {
		defer func() { _ = feed.Close() }()
		err := sniff.New(conn).Forward(feed, func(sniff.Claim) error { return nil })
		if err == nil { // The rest is a WebSocket, or bytes that net/http will reject.
			_, err = io.Copy(feed, conn)
		}
		if errors.Is(err, sniff.ErrMalformed) {
			where.Reason = err.Error()
			g.report(where)
		}
	})
	g.web().serve(framedConn{conn, checked}, web)
}
