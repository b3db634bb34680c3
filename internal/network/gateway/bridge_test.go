package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// A loopbackGuest listens on any free port of the test's own loopback, and has no IPv6.
type loopbackGuest struct {
	Guest
	listener net.Listener
}

func (g *loopbackGuest) Listen(context.Context, protocol.Address) (l net.Listener, err error) {
	if g.listener != nil {
		return nil, syscall.EAFNOSUPPORT
	}
	g.listener, err = net.Listen("tcp", "127.0.0.1:0")
	return g.listener, err
}

func TestClosingABridgeLeavesTheOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{})
	w.serveTCP("[::1]:5432", func(c *net.TCPConn) { _, _ = io.Copy(c, c) })
	var first, second loopbackGuest
	bridge := must(w.HostPort(t.Context(), &first, 5432))
	must(w.HostPort(t.Context(), &second, 5432))
	echo := func(c net.Conn) error {
		_ = c.SetDeadline(time.Now().Add(testTimeout))
		_, writeErr := c.Write([]byte("x"))
		_, err := c.Read(make([]byte, 1))
		return errors.Join(writeErr, err)
	}
	closed, kept := must(net.Dial("tcp", first.listener.Addr().String())), must(net.Dial("tcp", second.listener.Addr().String()))
	defer closed.Close()
	defer kept.Close()
	if err := errors.Join(echo(closed), echo(kept)); err != nil {
		t.Fatal(err)
	}
	bridge.Close()
	if _, err := closed.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("its connection ended with %v", err)
	}
	if _, err := first.listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("its listener says %v", err)
	}
	if err := echo(kept); err != nil {
		t.Errorf("the other bridge: %v", err)
	}
}
