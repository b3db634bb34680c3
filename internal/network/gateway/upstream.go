package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

const (
	dialTimeout    = 30 * time.Second
	attemptDelay   = 250 * time.Millisecond // before the next address is tried as well (RFC 8305)
	maxAttempts    = 8
	ownAddrsMaxAge = time.Second
	maxIdleConns   = 128
	idleTimeout    = 90 * time.Second
	maxResponseTop = 1 << 20 // bytes of a response's headers
)

// upstream is the gateway's side of the real network.
type upstream struct {
	ctx    context.Context
	policy func() *policy.Policy
	ties   *ties

	lookup     func(ctx context.Context, network, host string) ([]netip.Addr, error)
	connect    func(ctx context.Context, network, address string) (net.Conn, error)
	interfaces func() ([]net.Addr, error)
	roots      func() *x509.CertPool
	proxies    hostproxy.Proxies

	// The pools are apart, so that a connection made for a route or on an approval never serves a host that needs checking.
	hosts, approved, routes func() windowed
	proxied                 func() *http.Transport
	wide                    slots

	mu       sync.Mutex
	ownAddrs []net.Addr
	ownAt    time.Time
	silent   map[string]time.Time
}

// hostResolver avoids glibc, which does not find a name with a final dot in /etc/hosts.
// On macOS only the system knows the resolvers of a VPN.
func hostResolver() *net.Resolver {
	return &net.Resolver{PreferGo: runtime.GOOS == "linux"}
}

func newUpstream(ctx context.Context, c Config, r *net.Resolver) *upstream {
	u := &upstream{
		ctx: ctx, proxies: c.Proxies, roots: func() *x509.CertPool { return nil },
		lookup: r.LookupNetIP, connect: new(net.Dialer).DialContext, interfaces: net.InterfaceAddrs, wide: make(slots, maxWide),
	}
	if c.Roots != nil {
		u.roots = sync.OnceValue(c.Roots)
	}
	u.hosts = sync.OnceValue(func() windowed { return u.checkedTransport(u.allowed) })
	u.approved = sync.OnceValue(func() windowed {
		return u.checkedTransport(func(d destination) addressCheck {
			d.approved = true
			return u.allowed(d)
		})
	})
	u.routes = sync.OnceValue(func() windowed { return u.checkedTransport(u.notDenied) })
	u.proxied = sync.OnceValue(u.proxyTransport)
	return u
}

// An addressCheck says whether an address may be dialled, and on what grounds. The zero address is one that only a proxy knows.
type addressCheck func(netip.AddrPort) (policy.Verdict, bool)

func (u *upstream) allowed(d destination) addressCheck {
	return func(to netip.AddrPort) (policy.Verdict, bool) {
		var v policy.Verdict
		switch {
		case d.name == "":
			v = u.addressVerdict(d, to)
		case to.IsValid():
			v = u.policyFor(d).Resolved(d.name, to, u.own(to.Addr()))
		default:
			v = u.policyFor(d).Name(d.name, d.port)
		}
		return v, v.Allowed()
	}
}

// notDenied is for a server that the user named, which may be anywhere unless its address is denied.
func (u *upstream) notDenied(destination) addressCheck {
	return func(to netip.AddrPort) (policy.Verdict, bool) {
		v := u.policy().AddressRule(to)
		return v, v.Outcome != policy.Denied || !to.IsValid()
	}
}

// A path is where a connection went, as far as that is known, and the check that let it.
type path struct {
	dest  destination
	addrs []netip.AddrPort
	check addressCheck
}

// judge makes the check again.
func (p path) judge() *failure {
	for _, to := range p.addrs {
		if v, ok := p.check(to); !ok {
			return addressRuledOut(p.dest, v, to)
		}
	}
	return nil
}

// addressRuledOut blames the address only if it was the address that v was about.
func addressRuledOut(d destination, v policy.Verdict, to netip.AddrPort) *failure {
	if v.Outcome == policy.Unmatched || v.Outcome == policy.Denied && v.Rule.Matches(d.name, d.port) {
		return ruledOut(d, v, d)
	}
	return ruledOut(d, v, destination{addr: to.Addr().WithZone(""), port: d.port})
}

// dial resolves once, and dials the very addresses that passed, unless a proxy is to make the connection.
func (u *upstream) dial(ctx context.Context, d destination, check addressCheck) (net.Conn, path, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(u.ctx, cancel)()
	direct := func(addrs []netip.AddrPort) (net.Conn, path, error) {
		conn, to, err := u.race(ctx, alternate(addrs))
		return conn, path{d, []netip.AddrPort{to}, check}, err
	}
	if via := u.proxies.For(d.host(), d.port); via != nil {
		way, local, err := u.vet(ctx, d, check)
		switch {
		case err != nil:
			return nil, way, err
		case local:
			return direct(way.addrs)
		}
		conn, err := u.tunnel(ctx, via, d)
		return conn, way, err
	}
	addrs, err := u.resolve(ctx, d)
	if err != nil {
		return nil, path{}, err
	}
	switch passed, err := sift(d, addrs, check); {
	case len(passed) > 0:
		return direct(passed)
	case err != nil:
		return nil, path{}, err
	}
	return nil, path{}, &net.DNSError{Name: d.name, IsNotFound: true}
}

// sift returns the addresses of d that pass, and the refusal of the first that does not.
func sift(d destination, addrs []netip.Addr, check addressCheck) (passed []netip.AddrPort, err error) {
	for _, a := range addrs {
		to := netip.AddrPortFrom(a.Unmap(), d.port)
		if v, ok := check(to); ok {
			passed = append(passed, to)
		} else if err == nil {
			err = addressRuledOut(d, v, to)
		}
	}
	return passed, err
}

func (u *upstream) resolve(ctx context.Context, d destination) ([]netip.Addr, error) {
	switch {
	case d.name == "":
		return []netip.Addr{d.addr}, nil
	case strings.Contains(d.name, "."):
		// With the final dot, no search domain turns it into a name that was never judged.
		return u.lookup(ctx, "ip", d.name+".")
	default:
		return u.lookup(ctx, "ip", d.name)
	}
}

// alternate takes up to maxAttempts addresses from the two families in turn, in case one does not work.
func alternate(addrs []netip.AddrPort) []netip.AddrPort {
	var first, second, out []netip.AddrPort
	for _, a := range addrs {
		if a.Addr().Is4() == addrs[0].Addr().Is4() {
			first = append(first, a)
		} else {
			second = append(second, a)
		}
	}
	for len(out) < min(len(addrs), maxAttempts) {
		if len(first) > 0 {
			out, first = append(out, first[0]), first[1:]
		}
		first, second = second, first
	}
	return out
}

// race returns the first connection made, and its address. Each address starts when one before it fails or is slow.
func (u *upstream) race(ctx context.Context, addrs []netip.AddrPort) (net.Conn, netip.AddrPort, error) {
	if len(addrs) == 1 {
		conn, err := u.connect(ctx, "tcp", addrs[0].String())
		return conn, addrs[0], err
	}
	type attempt struct {
		conn net.Conn
		to   netip.AddrPort
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	results, running := make(chan attempt), 0
	defer func() {
		for cancel(); running > 0; running-- {
			if late := <-results; late.err == nil {
				_ = late.conn.Close()
			}
		}
	}()
	var errs []error
	for len(addrs) > 0 || running > 0 {
		var slow <-chan time.Time
		if len(addrs) > 0 {
			to := addrs[0]
			addrs, running, slow = addrs[1:], running+1, time.After(attemptDelay)
			go func() {
				conn, err := u.connect(ctx, "tcp", to.String())
				results <- attempt{conn, to, err}
			}()
		}
		select {
		case r := <-results:
			if running--; r.err == nil {
				return r.conn, r.to, nil
			}
			errs = append(errs, r.err)
		case <-slow:
		}
	}
	return nil, netip.AddrPort{}, errors.Join(errs...)
}

// own reports whether a is an address of this machine. If that cannot be known, every address is.
func (u *upstream) own(a netip.Addr) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.ownAt) > ownAddrsMaxAge {
		addrs, err := u.interfaces()
		if err != nil {
			return true
		}
		u.ownAddrs, u.ownAt = addrs, time.Now()
	}
	return slices.ContainsFunc(u.ownAddrs, func(own net.Addr) bool {
		n, ok := own.(*net.IPNet)
		return ok && n.IP.Equal(a.AsSlice())
	})
}

// A dialer connects to a host:port.
type dialer func(ctx context.Context, address string) (net.Conn, path, error)

func (u *upstream) checkedTransport(check func(destination) addressCheck) windowed {
	return u.windowed(func(ctx context.Context, address string) (net.Conn, path, error) {
		d, ok := parseAddress(address)
		if !ok {
			return nil, path{}, &net.DNSError{Name: address, IsNotFound: true}
		}
		return u.dial(ctx, d, check(d))
	})
}

// pool returns the transport for a host that is no route.
func (u *upstream) pool(d destination) func() windowed {
	if d.approved {
		return u.approved
	}
	return u.hosts
}

// transport sets no deadline on a response: a model may think for a long time.
func (u *upstream) transport(dial dialer) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, way, err := dial(ctx, address)
			if err != nil {
				return nil, err
			}
			return &pooledConn{conn, context.AfterFunc(u.ctx, func() { _ = conn.Close() }), u.ties.add(way.judge, func() { reset(conn) })}, nil
		},
		TLSClientConfig:        &tls.Config{RootCAs: u.roots(), MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    sniff.HeadTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxIdleConns:           maxIdleConns,
		MaxIdleConnsPerHost:    maxIdleConns,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseTop,
	}
}

// A pooledConn ends with the gateway or with its rule, whatever its transport is doing.
type pooledConn struct {
	net.Conn
	forget func() bool
	untie  func()
}

func (c *pooledConn) Close() error {
	c.forget()
	c.untie()
	return c.Conn.Close()
}
