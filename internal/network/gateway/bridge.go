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

// maxAgentClients is low because each client can make both the gateway and the ssh agent buffer a whole message.
const maxAgentClients = 128

// A Guest opens sockets inside the sandbox.
type Guest interface {
	Listen(ctx context.Context, address protocol.Address) (net.Listener, error)
	Dial(ctx context.Context, port uint16) (net.Conn, error)
}

// A Bridge connects one socket in the sandbox to one on the host. The user asks for a bridge explicitly, so the network
// rules do not apply to it. It lasts until it or its gateway is closed.
type Bridge struct {
	cancel    context.CancelFunc
	listeners []net.Listener
	accepting sync.WaitGroup
	// serving is read-locked by each open connection.
	serving sync.RWMutex
}

// Close closes the bridge's listeners and resets its connections.
func (b *Bridge) Close() {
	b.cancel()
	b.accepting.Wait()
}

// StopAccepting closes the bridge's listeners. Open connections continue until they end or the gateway closes.
func (b *Bridge) StopAccepting() {
	for _, l := range b.listeners {
		_ = l.Close()
	}
	go func() {
		b.serving.Lock()
		defer b.serving.Unlock()
		b.cancel()
	}()
}

// startBridge accepts connections on the listeners, and calls serve for each.
func (g *Gateway) startBridge(listeners []net.Listener, serve func(context.Context, client)) *Bridge {
	ctx, cancel := context.WithCancel(g.ctx)
	bridge := &Bridge{cancel: cancel, listeners: listeners}
	handle := func(c client) {
		// TryRLock fails only after the listeners have been closed.
		if !bridge.serving.TryRLock() {
			reset(c.conn)
			return
		}
		defer bridge.serving.RUnlock()
		serve(ctx, c)
	}
	for _, l := range listeners {
		bridge.accepting.Go(func() {
			if err := g.serveConns(ctx, l, handle); err != nil && !errors.Is(err, net.ErrClosed) {
				g.report(Event{Kind: Refused, Host: "connections to " + l.Addr().String(), Reason: err.Error()})
			}
		})
	}
	return bridge
}

// HostPort makes a port on the host's loopback interface reachable at the same port on the sandbox's.
func (g *Gateway) HostPort(ctx context.Context, guest Guest, port uint16) (*Bridge, error) {
	addrs := loopbackAddrs(port)
	v4, err := guest.Listen(ctx, protocol.Address{Network: "tcp", Address: addrs[0].String()})
	if err != nil {
		return nil, fmt.Errorf("--host-port %d: %w", port, err)
	}
	listeners := []net.Listener{v4}
	// The kernel may have no IPv6.
	if v6, err := guest.Listen(ctx, protocol.Address{Network: "tcp", Address: addrs[1].String()}); err == nil {
		listeners = append(listeners, v6)
	}
	return g.startBridge(listeners, func(ctx context.Context, caller client) {
		server, _, err := g.upstream.dialFirst(ctx, addrs)
		if err != nil {
			f := unreachable(destination{name: "localhost", port: port}, err)
			f.Via = ViaHostPort
			g.report(f.Event)
			reset(caller.conn)
			return
		}
		defer g.reportOpen(Event{Kind: Connected, Via: ViaHostPort, Host: "localhost", Port: port}, caller.meter)()
		defer closeWith(ctx, server)()
		g.copyBothWays(caller.conn, server, caller)
	}), nil
}

// Publish makes a port in the sandbox reachable on the host's loopback interface. ctx must last as long as the guest.
func (g *Gateway) Publish(ctx context.Context, guest Guest, forward spec.Forward) (*Bridge, error) {
	listeners, err := listenOnLoopback(ctx, forward.Host)
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("publishing port %d: %w", forward.Host, err),
			fmt.Sprintf("choose a free port above 1023 on the host: -p PORT:%d", forward.Guest))
	}
	return g.startBridge(listeners, func(bridgeCtx context.Context, caller client) {
		server, err := guest.Dial(ctx, forward.Guest)
		if err != nil {
			reset(caller.conn)
			return
		}
		defer g.reportOpen(Event{Kind: Connected, Via: ViaForward, Host: "localhost", Port: forward.Host}, caller.meter)()
		defer closeWith(bridgeCtx, server)()
		g.copyBothWays(server, caller.conn, caller)
	}), nil
}

// SSHAgent listens at the path inside in the sandbox, and forwards requests to the ssh agent at the host's path socket.
// Only requests to list keys and to sign are forwarded.
func (g *Gateway) SSHAgent(ctx context.Context, guest Guest, inside, socket string) (*Bridge, error) {
	listener, err := guest.Listen(ctx, protocol.Address{Network: "unix", Address: inside})
	if err != nil {
		return nil, fmt.Errorf("--ssh-agent: %w", err)
	}
	refuse := func(reason, remedy string) {
		g.report(Event{Kind: Refused, Via: ViaSSHAgent, Host: "a request to your ssh agent", Reason: reason, Remedy: remedy})
	}
	clients := make(semaphore, maxAgentClients)
	return g.startBridge([]net.Listener{listener}, func(ctx context.Context, caller client) {
		caller.doneSending()
		if !clients.tryAcquire() {
			refuse(fmt.Sprintf("%d connections are open already", maxAgentClients), "")
			return
		}
		defer clients.release()
		agent, err := g.upstream.connect(ctx, "unix", socket)
		if err != nil {
			refuse("the agent does not answer", "check it with ssh-add -l, outside the sandbox")
			return
		}
		defer closeWith(ctx, agent)()
		onSign := func() { g.report(Event{Kind: Signed, Via: ViaSSHAgent}) }
		onRefuse := func() { refuse("only listing keys and signing are passed on", "manage keys outside the sandbox") }
		// After an error the connection is closed, which is how the client finds out.
		_ = sshagent.Filter(newWebConn(caller, nil), agent, onSign, onRefuse)
	}), nil
}

func loopbackAddrs(port uint16) []netip.AddrPort {
	return []netip.AddrPort{
		netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port),
		netip.AddrPortFrom(netip.IPv6Loopback(), port),
	}
}

// listenOnLoopback listens on both IPv4 and IPv6, if the host has both. With only one of them, "localhost" could lead
// to another program.
func listenOnLoopback(ctx context.Context, port uint16) ([]net.Listener, error) {
	var listeners []net.Listener
	for _, addr := range loopbackAddrs(port) {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
		switch {
		case err == nil:
			listeners = append(listeners, l)
		case addr.Addr().Is6() && (errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT)):
			// The host has no IPv6.
		default:
			for _, l := range listeners {
				_ = l.Close()
			}
			return nil, err
		}
	}
	return listeners, nil
}

// copyBothWays copies in both directions until both have ended. Either inside or outside is the connection of caller.
func (g *Gateway) copyBothWays(inside, outside net.Conn, caller client) {
	copyOneWay := func(dst, src net.Conn, count *counter, reverseDone <-chan bool, done chan<- bool) {
		err := g.copyConn(dst, src, count)
		close(done)
		if err == nil {
			closeWrite(dst)
			return
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op != "read" {
			// A peer that stopped reading may have sent an error message first, so let the other direction finish.
			awaitOrReset(reverseDone, dst, src)
		}
		reset(dst)
		reset(src)
	}
	inDone, outDone := make(chan bool), make(chan bool)
	var inward sync.WaitGroup
	inward.Go(func() { copyOneWay(inside, outside, &caller.meter.received, outDone, inDone) })
	copyOneWay(outside, inside, &caller.meter.sent, inDone, outDone)
	caller.doneSending()
	inward.Wait()
}
