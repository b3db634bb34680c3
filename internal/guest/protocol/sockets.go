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

// On a plain stream the sockets stay in the guest, and these stand in for them.
// Like sockets that were passed out, they fall silent when the link ends, and fail only once they are closed.

const (
	// So many requests wait at a listener, so that a burst of connections does not take a round trip each.
	captureAcceptors, otherAcceptors = 64, 8
	// maxDatagram is more than any DNS query, with the sender's address.
	maxDatagram = 8 << 10
	// maxUnsent is how many datagrams may wait for the guest to read. A socket would drop the rest too.
	maxUnsent = 256
)

// conn is a connection inside. Its addresses are the guest's word, as a socket's are.
type conn struct {
	*mux.Stream
	local, remote net.Addr
}

func (c conn) LocalAddr() net.Addr  { return c.local }
func (c conn) RemoteAddr() net.Addr { return c.remote }

func (a answer) conn() net.Conn {
	return conn{a.stream, tcpAddr(a.Ends.Local), tcpAddr(a.Ends.Remote)}
}

// tcpAddr drops a zone, which could be any text.
func tcpAddr(a netip.AddrPort) net.Addr {
	return &net.TCPAddr{IP: a.Addr().AsSlice(), Port: int(a.Port())}
}

// A listener lasts inside as long as the stream of the request that made it.
type listener struct {
	stream *mux.Stream
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (c *Client) listener(stream *mux.Stream, address Address, acceptors int) net.Listener {
	l := &listener{stream: stream, addr: listening{address}, conns: make(chan net.Conn), closed: make(chan struct{})}
	for range acceptors {
		go l.fetch(c)
	}
	return l
}

func (l *listener) fetch(c *Client) {
	for {
		a, err := c.open(context.Background(), request{Op: opAccept, Process: l.stream.ID()}, nil, 0)
		if err != nil {
			return
		}
		select {
		case l.conns <- a.conn():
		case <-l.closed:
			_ = a.stream.SetLinger(0)
			a.close()
			return
		}
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return l.stream.Close()
}

func (l *listener) Addr() net.Addr { return l.addr }

type listening struct{ address Address }

func (l listening) Network() string { return l.address.Network }
func (l listening) String() string  { return l.address.Address }

// packets is the resolver's UDP socket.
type packets struct {
	*mux.Stream
	unsent atomic.Int32
	closed chan struct{}
	once   sync.Once
}

func (p *packets) ReadFrom(into []byte) (int, net.Addr, error) {
	peer, data, err := receiveDatagram(p.Stream)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, nil, err
	} else if err != nil {
		<-p.closed
		return 0, nil, net.ErrClosed
	}
	return copy(into, data), net.UDPAddrFromAddrPort(peer), nil
}

func (p *packets) WriteTo(data []byte, to net.Addr) (int, error) {
	peer, ok := to.(*net.UDPAddr)
	if !ok {
		return 0, net.InvalidAddrError("not a UDP address")
	}
	defer p.unsent.Add(-1)
	if p.unsent.Add(1) > maxUnsent {
		return len(data), nil
	}
	return len(data), sendDatagram(p.Stream, peer.AddrPort(), data)
}

func (p *packets) Close() error {
	p.once.Do(func() { close(p.closed) })
	return p.Stream.Close()
}

func (*packets) LocalAddr() net.Addr { return listening{Address{"udp", ResolverAddr + ":53"}} }

// A datagram's frame holds the peer's address in 16 bytes, its port in 2, and the data.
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
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(body)).Unmap(), binary.BigEndian.Uint16(body[16:])), body[peerSize:], nil
}
