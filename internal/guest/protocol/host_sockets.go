package protocol

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// On a stream-only link the sockets stay in the guest, and the types in this file represent them on the host. Like
// sockets that were passed as descriptors, they block when the link ends, and fail only after they are closed.

const (
	// This many accept requests wait at each listener, so that a burst of connections does not cost a round trip each.
	captureAcceptors, otherAcceptors = 64, 8
	// maxDatagram is larger than any DNS query together with its sender's address.
	maxDatagram = 8 << 10
	// maxUnsent is how many datagrams may wait for the guest to read them. Further ones are dropped, as on a real
	// socket.
	maxUnsent = 256
)

// A remoteConn is a connection in the sandbox. Its addresses are whatever the guest claims, as they are for a passed
// socket.
type remoteConn struct {
	*mux.Stream
	local, remote net.Addr
}

func (c remoteConn) LocalAddr() net.Addr  { return c.local }
func (c remoteConn) RemoteAddr() net.Addr { return c.remote }

func (resp response) conn() net.Conn {
	return remoteConn{resp.stream, tcpAddr(resp.Ends.Local), tcpAddr(resp.Ends.Remote)}
}

// tcpAddr converts an address and drops its IPv6 zone, which could be any text.
func tcpAddr(a netip.AddrPort) net.Addr {
	return &net.TCPAddr{IP: a.Addr().AsSlice(), Port: int(a.Port())}
}

// A remoteListener is a listener in the sandbox. It stays open there for as long as the stream of the request that
// created it.
type remoteListener struct {
	stream *mux.Stream
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (c *Client) newRemoteListener(stream *mux.Stream, address Address, acceptors int) net.Listener {
	l := &remoteListener{stream: stream, addr: listenAddr{address}, conns: make(chan net.Conn), closed: make(chan struct{})}
	for range acceptors {
		go l.acceptLoop(c)
	}
	return l
}

// acceptLoop keeps one accept request pending at the guest, and hands each connection to Accept.
func (l *remoteListener) acceptLoop(c *Client) {
	for {
		resp, err := c.roundTrip(context.Background(), request{Op: opAccept, Process: l.stream.ID()}, nil, 0)
		if err != nil {
			return
		}
		select {
		case l.conns <- resp.conn():
		case <-l.closed:
			_ = resp.stream.SetLinger(0)
			resp.close()
			return
		}
	}
}

func (l *remoteListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *remoteListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return l.stream.Close()
}

func (l *remoteListener) Addr() net.Addr { return l.addr }

// listenAddr makes an Address a net.Addr.
type listenAddr struct{ address Address }

func (l listenAddr) Network() string { return l.address.Network }
func (l listenAddr) String() string  { return l.address.Address }

// A remotePacketConn is the resolver's UDP socket in the sandbox.
type remotePacketConn struct {
	*mux.Stream
	unsent atomic.Int32
	closed chan struct{}
	once   sync.Once
}

func (p *remotePacketConn) ReadFrom(into []byte) (int, net.Addr, error) {
	peer, data, err := receiveDatagram(p.Stream)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, nil, err
	}
	if err != nil {
		<-p.closed
		return 0, nil, net.ErrClosed
	}
	return copy(into, data), net.UDPAddrFromAddrPort(peer), nil
}

func (p *remotePacketConn) WriteTo(data []byte, to net.Addr) (int, error) {
	peer, ok := to.(*net.UDPAddr)
	if !ok {
		return 0, net.InvalidAddrError("not a UDP address")
	}
	defer p.unsent.Add(-1)
	unsent := p.unsent.Add(1)
	if unsent > maxUnsent {
		return len(data), nil
	}
	return len(data), sendDatagram(p.Stream, peer.AddrPort(), data)
}

func (p *remotePacketConn) Close() error {
	p.once.Do(func() { close(p.closed) })
	return p.Stream.Close()
}

func (*remotePacketConn) LocalAddr() net.Addr {
	return listenAddr{Address{"udp", ResolverAddr + ":53"}}
}

// peerSize is the length of the address at the start of a datagram's frame: 16 bytes of IP address and 2 of port. The
// data follows.
const peerSize = 18

func sendDatagram(w io.Writer, peer netip.AddrPort, data []byte) error {
	addr := peer.Addr().As16()
	return writeFrame(w, kindDatagram, append(binary.BigEndian.AppendUint16(addr[:], peer.Port()), data...))
}

func receiveDatagram(r io.Reader) (netip.AddrPort, []byte, error) {
	kind, body, err := readFrame(r, maxDatagram)
	if err != nil {
		return netip.AddrPort{}, nil, err
	}
	if kind != kindDatagram || len(body) < peerSize {
		return netip.AddrPort{}, nil, errors.New("a frame that is no datagram")
	}
	addr := netip.AddrFrom16([16]byte(body)).Unmap()
	port := binary.BigEndian.Uint16(body[16:])
	return netip.AddrPortFrom(addr, port), body[peerSize:], nil
}
