// Package gateway is a sandbox's only way out: its resolver, and the far end of every TCP connection.
//
// A connection is judged by its destination (connection.go), then either relayed while the hosts
// that it names are checked (relay.go), or inspected (inspect.go), so that each request
// can be judged (request.go, push.go) and have its secrets swapped in (swap.go).
// The user may be asked about a destination (ask.go), and a change of the rules cuts what they forbid (change.go).
// Only upstream.go and company.go touch the real network, and bridge.go the host's loopback.
// Everything that a client sends is untrusted.
package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/dns"
	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/secret"
)

const (
	maxConnections = 8192 // open at once
	maxRequests    = 8192 // in flight on inspected hosts; HTTP/2 has many to a connection
	acceptPause    = 50 * time.Millisecond
	// closeGrace is for what a program sent just before it ended: it took the data for delivered.
	closeGrace = 500 * time.Millisecond

	httpPort  = 80
	httpsPort = 443
)

// Config describes the gateway of one sandbox.
type Config struct {
	// Policy is called for each decision, from many goroutines.
	Policy func() *policy.Policy
	// Ask, if set, decides on a connection to a destination that no rule covers. It is called under no lock, from many
	// goroutines, and before any look-up. Its context ends when the client goes or the gateway closes.
	Ask     func(ctx context.Context, host string, port uint16) bool
	Secrets []Secret
	// Routes are always inspected. Policy must allow their names.
	Routes []spec.Route
	// Pushes are all that git can push to the hosts that they name.
	Pushes policy.Pushes
	// Sandbox is the name that the user must give to change its rules. It is empty for a directory's own.
	Sandbox string
	// Lasting says that a saved rule takes effect with no new start.
	Lasting   bool
	Authority Authority
	// Roots returns the CAs that vouch for servers. It is called once, on first need. Nil means the system's.
	Roots func() *x509.CertPool
	// Proxies are the user's own, through which connections leave.
	Proxies hostproxy.Proxies
	// Names are those of an earlier gateway of the same running programs.
	Names dns.Known
	// Observe, if set, is told of each Event, from many goroutines. The connection waits for it.
	Observe func(Event)
}

// An Authority issues the certificates that the sandbox trusts, for names and IP addresses.
type Authority interface {
	Certificate(name string) (*tls.Certificate, error)
}

// A Secret is a value that stays outside, and the stand-in that the sandbox holds for it.
type Secret = secret.Secret

// A Gateway serves one sandbox.
type Gateway struct {
	settings  atomic.Pointer[settings]
	pushes    policy.Pushes
	lasting   bool
	authority Authority
	observe   func(Event)

	names    dns.Table
	resolver dns.Server
	upstream *upstream
	ledger   ledger
	ties     ties
	web      func() *webServer
	buffers  bufferPool

	connections, requests, splices, pushing slots
	kept                                    atomic.Int64 // bytes of bodies that may be sent again
	senders                                 senders
	traffic                                 atomic.Uint64
	inFlight                                atomic.Int64

	// ctx ends at Close, and takes every listener and connection with it.
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex // orders enter before the wait in Close
	tasks  sync.WaitGroup
}

// New returns a gateway. It does no I/O.
func New(c Config) (*Gateway, error) {
	if c.Authority == nil {
		return nil, errors.New("a gateway needs a certificate authority")
	}
	g := &Gateway{
		lasting: c.Lasting, authority: c.Authority, observe: c.Observe, pushes: c.Pushes, pushing: make(slots, maxPushes),
		connections: make(slots, maxConnections), requests: make(slots, maxRequests), splices: make(slots, maxSplices),
	}
	g.ties = ties{report: g.report, all: map[*tie]bool{}}
	g.settings.Store(&settings{secrets: new(secret.Set)})
	if err := g.Change(c); err != nil {
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	resolver := hostResolver()
	g.upstream = newUpstream(g.ctx, c, resolver)
	g.upstream.policy, g.upstream.ties = func() *policy.Policy { return g.now().policy() }, &g.ties
	g.names.Restore(c.Names)
	g.resolver = dns.Server{Names: &g.names, Upstream: resolver, MayRelay: g.mayRelay}
	g.web = sync.OnceValue(g.startWeb)
	return g, nil
}

// Traffic returns the bytes that have passed either way, bridges included, up to a second ago at worst,
// and the number of inspected requests that await or stream their response. A WebSocket is not one of those.
func (g *Gateway) Traffic() (bytes uint64, inFlight int) {
	return g.traffic.Load(), int(g.inFlight.Load())
}

// Names returns the addresses that programs have been given.
func (g *Gateway) Names() dns.Known { return g.names.Known() }

// ServeCaptured serves connections whose local address is where they were going. It closes l, and returns nil after Close.
func (g *Gateway) ServeCaptured(l net.Listener) error {
	return g.serveConns(g.ctx, l, g.captured)
}

// serveConns calls handle for each connection, in a goroutine. The listener and the connections end with ctx.
func (g *Gateway) serveConns(ctx context.Context, l net.Listener, handle func(client)) error {
	return g.serve(ctx, l, func() error {
		for {
			c, err := l.Accept()
			if exhausted(err) {
				time.Sleep(acceptPause)
				continue
			}
			if err != nil {
				return err
			}
			g.accept(ctx, c, handle)
		}
	})
}

func exhausted(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && (errno.Temporary() || errno == syscall.ENOBUFS || errno == syscall.ENOMEM)
}

// ServeDNS answers the sandbox's UDP queries. It closes pc, and returns nil after Close.
func (g *Gateway) ServeDNS(pc net.PacketConn) error {
	return g.serve(g.ctx, pc, func() error { return g.resolver.ServeUDP(g.ctx, pc) })
}

func (g *Gateway) serve(ctx context.Context, socket io.Closer, loop func() error) error {
	if !g.enter() {
		_ = socket.Close()
		return nil
	}
	defer g.tasks.Done()
	defer closeWith(ctx, socket)()
	if err := loop(); ctx.Err() == nil {
		return err
	}
	return nil
}

// Close ends every listener and connection, and waits for them. Clients that have not finished
// sending get closeGrace to do so. Summary still works afterwards.
func (g *Gateway) Close() error {
	g.senders.wait(closeGrace)
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.tasks.Wait()
	return nil
}

// enter adds a task for Close to wait for, unless it is too late.
func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.tasks.Add(1)
	return true
}

// closeWith closes c when ctx ends, or when the result is called.
func closeWith(ctx context.Context, c io.Closer) func() {
	shut := sync.OnceFunc(func() { _ = c.Close() })
	stop := context.AfterFunc(ctx, shut)
	return func() {
		stop()
		shut() // waits for one that is under way
	}
}

// senders counts the clients that have more to say, or whose words are still on their way.
type senders struct {
	mu    sync.Mutex
	count int
	idle  chan struct{} // closed when count returns to zero
}

// add returns what takes the client off again, which may be called twice.
func (s *senders) add() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count++; s.count == 1 {
		s.idle = make(chan struct{})
	}
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.count--; s.count == 0 {
			close(s.idle)
		}
	})
}

// wait returns when there are none, or after limit.
func (s *senders) wait(limit time.Duration) {
	s.mu.Lock()
	idle := s.idle
	s.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(limit):
	}
}

// slots bounds how many of something there are at once.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) give() { <-s }
