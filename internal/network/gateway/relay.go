package gateway

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

const (
	// An idle connection holds no buffer. A busy one borrows one, or a pipe to splice through.
	largeBuffer = 64 << 10
	// spliceFrom is the size of a read that marks a connection as busy.
	spliceFrom = 4 << 10
	// maxSplices bounds the pipes, of 1 MiB each. At 64 MiB Linux shrinks every new pipe of the same user.
	maxSplices = 16
	spliceTurn = time.Second
	// drainTimeout is how long earlier responses get to finish before a refusal follows them.
	drainTimeout = 2 * time.Second
)

// relay joins a client to its destination. The server is heard at once; the client is screened.
// A host that is inspected is relayed only in the clear.
func (g *Gateway) relay(c client, inspected bool) {
	if c.dest.port == httpPort && g.relayRequests(c, otherPatience) {
		return
	}
	server, way, err := g.upstream.dial(g.ctx, c.dest, g.upstream.allowed(c.dest))
	if _, declined := errors.AsType[hostproxy.StatusError](err); declined && g.relayRequests(c, patienceOn(c.dest.port)) {
		return
	}
	if err != nil {
		g.turnAway(c, unreachable(c.dest, err))
		return
	}
	defer closeWith(g.ctx, server)()
	defer g.open(eventAt(Connected, c.dest).by(g.verdict(c.dest)), c.meter)()

	cut := func() {
		reset(c.conn)
		reset(server)
	}
	var named claims
	defer g.ties.add(func() *failure { return g.judgeAgain(c.dest, inspected, &named, way) }, cut)()

	finish := func(dst net.Conn, err error) {
		if err == nil || errors.Is(err, io.EOF) {
			closeWrite(dst)
			return
		}
		cut()
	}
	var refusing atomic.Bool
	heard := make(chan bool, 1) // whether the server was heard to the end
	go func() {
		err := g.pump(c.conn, server, &c.meter.received)
		if !refusing.Load() {
			finish(c.conn, err)
		}
		heard <- err == nil
	}()

	err = c.stream.Forward(countingWriter{server, &c.meter.sent}, func(claim sniff.Claim) error {
		named.add(c.dest, claim.Hosts)
		if f := g.judgeRelayed(c.dest, claim); f != nil {
			return f
		}
		if g.judgesRequests(c.dest) {
			return refusal(c.dest, "its rules have changed since this connection was made", "connect again")
		}
		return nil
	})
	if err == nil {
		err = g.pump(server, c.conn, &c.meter.sent)
	}
	if f, ok := errors.AsType[*failure](err); ok {
		refusing.Store(true)
		g.interrupt(c, server, heard, f)
		return
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "read" {
		// A server that stops reading may have sent its reason first. That is still delivered.
		c.sent()
		awaitOrClose(heard, server, c.conn)
		reset(c.conn)
		return
	}
	if errors.Is(err, sniff.ErrMalformed) {
		g.report(refusal(c.dest, err.Error(), "").Event)
	}
	finish(server, err)
	c.sent()
	<-heard
}

// interrupt takes a relayed connection from its server to explain a refusal, after any responses that are owed.
func (g *Gateway) interrupt(c client, server net.Conn, heard <-chan bool, f *failure) {
	g.report(f.Event)
	owed := c.stream.Requests() > 0
	if owed {
		closeWrite(server)
	} else {
		reset(server)
	}
	if whole := awaitOrClose(heard, server, c.conn); owed && !whole {
		reset(c.conn)
		return
	}
	g.explain(c, c.stream.Protocol(), f)
}

// awaitOrClose gives a copy drainTimeout to end by itself.
func awaitOrClose(done <-chan bool, a, b net.Conn) bool {
	timer := time.AfterFunc(drainTimeout, func() {
		reset(a)
		reset(b)
	})
	defer timer.Stop()
	return <-done
}

func (g *Gateway) judgeRelayed(d destination, claim sniff.Claim) *failure {
	// The rules may have changed since the connection was made.
	if f := g.judge(d); f != nil {
		return f
	}
	for _, host := range claim.Hosts {
		if f := g.judgeClaim(d, host); f != nil {
			return f
		}
	}
	bound := g.bound(d)
	if bound.Empty() && d.port == httpPort {
		bound = g.bound(destination{name: d.name, port: httpsPort})
	}
	return judgeCredentials(d, bound, claim.Header, claim.Target)
}

// closeWrite passes on the end of one direction. Where that cannot be said, it ends both.
func closeWrite(c net.Conn) {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
		return
	}
	_ = c.Close()
}

// pump copies until src ends, which is no error.
func (g *Gateway) pump(dst, src net.Conn, count *counter) error {
	_, dstTCP := dst.(*net.TCPConn)
	_, srcTCP := src.(*net.TCPConn)
	read := g.borrower(src)
	for {
		buf, n, err := read()
		if n > 0 {
			if _, writeErr := (countingWriter{dst, count}).Write(buf[:n]); writeErr != nil {
				err = writeErr
			}
		}
		if buf != nil {
			g.buffers.Put(buf)
		}
		if err == nil && n >= spliceFrom && dstTCP && srcTCP && g.splices.take() {
			err = splice(dst, src, count)
			g.splices.give()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// borrower returns what reads from c into a buffer of the pool. For a socket, it takes the buffer only once there is data.
func (g *Gateway) borrower(c net.Conn) func() (buf []byte, n int, err error) {
	var raw syscall.RawConn
	if socket, ok := c.(syscall.Conn); ok {
		raw, _ = socket.SyscallConn() // if it fails, so does Read
	}
	if raw == nil {
		return func() ([]byte, int, error) {
			buf := g.buffers.Get()
			n, err := c.Read(buf)
			return buf, n, err
		}
	}
	return func() (buf []byte, n int, err error) {
		waitErr := raw.Read(func(fd uintptr) bool {
			buf = g.buffers.Get()
			for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
				n, err = syscall.Read(int(fd), buf)
			}
			if n <= 0 {
				g.buffers.Put(buf)
				buf, n = nil, 0
			}
			return !errors.Is(err, syscall.EAGAIN)
		})
		if err = cmp.Or(waitErr, err); err != nil {
			return nil, 0, &net.OpError{Op: "read", Net: "tcp", Err: err}
		} else if n == 0 {
			return nil, 0, io.EOF
		}
		return buf, n, nil
	}
}

// splice has the kernel copy for one turn, so that a connection which goes quiet gives its pipe back.
func splice(dst, src net.Conn, count *counter) error {
	if err := src.SetReadDeadline(time.Now().Add(spliceTurn)); err != nil {
		return err
	}
	n, err := io.Copy(dst, src)
	count.add(n)
	switch {
	case err == nil:
		return io.EOF
	case errors.Is(err, os.ErrDeadlineExceeded):
		return src.SetReadDeadline(time.Time{})
	default:
		return err
	}
}
