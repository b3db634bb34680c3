package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/network/sshagent"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxAgentClients is low, as each can make the gateway and the agent hold a whole message.
const maxAgentClients = 128

// A Guest opens sockets inside the sandbox.
type Guest interface {
	Listen(ctx context.Context, address protocol.Address) (net.Listener, error)
	Dial(ctx context.Context, port uint16) (net.Conn, error)
}

// A Bridge joins one socket inside to one on the host, because the user asked for it. No rule applies.
// It lasts until it or its gateway is closed.
type Bridge struct {
	cancel    context.CancelFunc
	listeners []net.Listener
	accepting sync.WaitGroup
	// serving is read-locked by each connection.
	serving sync.RWMutex
}

// Close frees the bridge's addresses and resets its connections.
func (b *Bridge) Close() {
	b.cancel()
	b.accepting.Wait()
}

// Retire frees the bridge's addresses, and leaves its connections to end by themselves or with the gateway.
func (b *Bridge) Retire() {
	for _, l := range b.listeners {
		_ = l.Close()
	}
	go func() {
		b.serving.Lock()
		defer b.serving.Unlock()
		b.cancel()
	}()
}

func (g *Gateway) bridge(listeners []net.Listener, serve func(context.Context, client)) *Bridge {
	ctx, cancel := context.WithCancel(g.ctx)
	b := &Bridge{cancel: cancel, listeners: listeners}
	handle := func(c client) {
		// This fails only once the bridge is retired.
		if !b.serving.TryRLock() {
			reset(c.conn)
			return
		}
		defer b.serving.RUnlock()
		serve(ctx, c)
	}
	for _, l := range listeners {
		b.accepting.Go(func() {
			if err := g.serveConns(ctx, l, handle); err != nil && !errors.Is(err, net.ErrClosed) {
				g.report(Event{Kind: Refused, Host: "connections to " + l.Addr().String(), Reason: err.Error()})
			}
		})
	}
	return b
}

// HostPort makes a port of the host's loopback appear on the sandbox's.
func (g *Gateway) HostPort(ctx context.Context, guest Guest, port uint16) (*Bridge, error) {
	addrs := loopbacks(port)
	v4, err := guest.Listen(ctx, protocol.Address{Network: "tcp", Address: addrs[0].String()})
	if err != nil {
		return nil, fmt.Errorf("--host-port %d: %w", port, err)
	}
	listeners := []net.Listener{v4}
	// The kernel may have no IPv6.
	if v6, err := guest.Listen(ctx, protocol.Address{Network: "tcp", Address: addrs[1].String()}); err == nil {
		listeners = append(listeners, v6)
	}
	return g.bridge(listeners, func(ctx context.Context, c client) {
		server, _, err := g.upstream.race(ctx, addrs)
		if err != nil {
			f := unreachable(destination{name: "localhost", port: port}, err)
			f.Via = ViaHostPort
			g.report(f.Event)
			reset(c.conn)
			return
		}
		defer g.open(Event{Kind: Connected, Via: ViaHostPort, Host: "localhost", Port: port}, c.meter)()
		defer closeWith(ctx, server)()
		g.join(c.conn, server, c)
	}), nil
}

// Publish makes a port of the sandbox's appear on the host's loopback. ctx must last as long as the guest.
func (g *Gateway) Publish(ctx context.Context, guest Guest, f spec.Forward) (*Bridge, error) {
	listeners, err := listenOnLoopback(ctx, f.Host)
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("publishing port %d: %w", f.Host, err),
			fmt.Sprintf("choose a free port above 1023 on the host: -p PORT:%d", f.Guest))
	}
	return g.bridge(listeners, func(open context.Context, c client) {
		server, err := guest.Dial(ctx, f.Guest)
		if err != nil {
			reset(c.conn)
			return
		}
		defer g.open(Event{Kind: Connected, Via: ViaForward, Host: "localhost", Port: f.Host}, c.meter)()
		defer closeWith(open, server)()
		g.join(server, c.conn, c)
	}), nil
}

// SSHAgent serves a socket inside, through which the agent at the host's socket lists keys and signs.
func (g *Gateway) SSHAgent(ctx context.Context, guest Guest, inside, socket string) (*Bridge, error) {
	l, err := guest.Listen(ctx, protocol.Address{Network: "unix", Address: inside})
	if err != nil {
		return nil, fmt.Errorf("--ssh-agent: %w", err)
	}
	refuse := func(reason, remedy string) {
		g.report(Event{Kind: Refused, Via: ViaSSHAgent, Host: "a request to your ssh agent", Reason: reason, Remedy: remedy})
	}
	clients := make(slots, maxAgentClients)
	return g.bridge([]net.Listener{l}, func(ctx context.Context, c client) {
		c.sent()
		if !clients.take() {
			refuse(fmt.Sprintf("%d connections are open already", maxAgentClients), "")
			return
		}
		defer clients.give()
		agent, err := g.upstream.connect(ctx, "unix", socket)
		if err != nil {
			refuse("the agent does not answer", "check it with ssh-add -l, outside the sandbox")
			return
		}
		defer closeWith(ctx, agent)()
		// The client learns of an error from the end of its connection.
		_ = sshagent.Filter(newWebConn(c, nil), agent, func() { g.report(Event{Kind: Signed, Via: ViaSSHAgent}) }, func() {
			refuse("only listing keys and signing are passed on", "manage keys outside the sandbox")
		})
	}), nil
}

func loopbacks(port uint16) []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port),
		netip.AddrPortFrom(netip.IPv6Loopback(), port),
	}
}

// listenOnLoopback takes the port in every family that the host has. With only one,
// "localhost" could lead to another program.
func listenOnLoopback(ctx context.Context, port uint16) ([]net.Listener, error) {
	var listeners []net.Listener
	for _, addr := range loopbacks(port) {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
		switch {
		case err == nil:
			listeners = append(listeners, l)
		case addr.Addr().Is6() && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT)):
		default:
			for _, l := range listeners {
				_ = l.Close()
			}
			return nil, err
		}
	}
	return listeners, nil
}

// join copies both ways until both have ended. One of the two is the connection of c.
func (g *Gateway) join(inside, outside net.Conn, c client) {
	carry := func(dst, src net.Conn, count *counter, back <-chan bool, done chan<- bool) {
		err := g.pump(dst, src, count)
		close(done)
		if err == nil {
			closeWrite(dst)
			return
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "read" {
			// A peer that stops reading may have sent its reason first.
			awaitOrClose(back, dst, src)
		}
		reset(dst)
		reset(src)
	}
	in, out := make(chan bool), make(chan bool)
	var inward sync.WaitGroup
	inward.Go(func() { carry(inside, outside, &c.meter.received, out, in) })
	carry(outside, inside, &c.meter.sent, in, out)
	c.sent()
	inward.Wait()
}
