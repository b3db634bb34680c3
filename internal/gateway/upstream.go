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

	"github.com/paddock-sandbox/paddock/internal/gateway/company"
	"github.com/paddock-sandbox/paddock/internal/gateway/screen"
	"github.com/paddock-sandbox/paddock/internal/policy"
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

	lookup     func(ctx context.Context, network, host string) ([]netip.Addr, error)
	connect    func(ctx context.Context, network, address string) (net.Conn, error)
	interfaces func() ([]net.Addr, error)
	roots      func() *x509.CertPool
	proxies    company.Proxies

	// The pools are apart, so that a connection made for a route never serves a host that needs checking.
	hosts, routes, proxied func() *http.Transport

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
		ctx: ctx, policy: c.Policy, proxies: c.Proxies, roots: func() *x509.CertPool { return nil },
		lookup: r.LookupNetIP, connect: new(net.Dialer).DialContext, interfaces: net.InterfaceAddrs,
	}
	if c.Roots != nil {
		u.roots = sync.OnceValue(c.Roots)
	}
	u.hosts = sync.OnceValue(func() *http.Transport { return u.transport(byAddress(u.dial)) })
	u.routes = sync.OnceValue(func() *http.Transport { return u.transport(byAddress(u.dialRoute)) })
	u.proxied = sync.OnceValue(u.proxyTransport)
	return u
}

// An addressCheck says whether an address may be dialled, and on what grounds.
type addressCheck func(netip.AddrPort) (policy.Verdict, bool)

func (u *upstream) allowed(d destination) addressCheck {
	return func(to netip.AddrPort) (policy.Verdict, bool) {
		v := u.policy().Address(to, u.own(to.Addr()))
		if d.name != "" {
			v = u.policy().Resolved(d.name, to, u.own(to.Addr()))
		}
		return v, v.Allowed()
	}
}

// dial connects to a destination that the rules allow, at an address that they allow too.
func (u *upstream) dial(ctx context.Context, d destination) (net.Conn, error) {
	return u.dialChecked(ctx, d, u.allowed(d))
}

// dialRoute connects to a server that the user named, wherever it is, unless its address is denied.
func (u *upstream) dialRoute(ctx context.Context, d destination) (net.Conn, error) {
	return u.dialChecked(ctx, d, func(to netip.AddrPort) (policy.Verdict, bool) {
		v := u.policy().AddressRule(to)
		return v, v.Outcome != policy.Denied
	})
}

// dialChecked resolves once, and dials the very addresses that passed, unless a proxy is to make the connection.
func (u *upstream) dialChecked(ctx context.Context, d destination, check addressCheck) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(u.ctx, cancel)()
	if via := u.proxies.For(d.host(), d.port); via != nil {
		switch local, err := u.vet(ctx, d, check); {
		case err != nil:
			return nil, err
		case len(local) > 0:
			return u.race(ctx, alternate(local))
		}
		return u.tunnel(ctx, via, d)
	}
	addrs, err := u.resolve(ctx, d)
	if err != nil {
		return nil, err
	}
	switch passed, err := sift(d, addrs, check); {
	case len(passed) > 0:
		return u.race(ctx, alternate(passed))
	case err != nil:
		return nil, err
	}
	return nil, &net.DNSError{Name: d.name, IsNotFound: true}
}

// sift returns the addresses of d that pass, and the refusal of the first that does not.
func sift(d destination, addrs []netip.Addr, check addressCheck) (passed []netip.AddrPort, err error) {
	for _, a := range addrs {
		to := netip.AddrPortFrom(a.Unmap(), d.port)
		if v, ok := check(to); ok {
			passed = append(passed, to)
		} else if err == nil {
			err = ruledOut(d, v, destination{addr: to.Addr().WithZone(""), port: d.port})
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

// race returns the first connection made. Each address starts when one before it fails or is slow.
func (u *upstream) race(ctx context.Context, addrs []netip.AddrPort) (net.Conn, error) {
	if len(addrs) == 1 {
		return u.connect(ctx, "tcp", addrs[0].String())
	}
	type attempt struct {
		conn net.Conn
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
				results <- attempt{conn, err}
			}()
		}
		select {
		case r := <-results:
			if running--; r.err == nil {
				return r.conn, nil
			}
			errs = append(errs, r.err)
		case <-slow:
		}
	}
	return nil, errors.Join(errs...)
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
type dialer func(ctx context.Context, address string) (net.Conn, error)

func byAddress(dial func(context.Context, destination) (net.Conn, error)) dialer {
	return func(ctx context.Context, address string) (net.Conn, error) {
		d, ok := parseAddress(address)
		if !ok {
			return nil, &net.DNSError{Name: address, IsNotFound: true}
		}
		return dial(ctx, d)
	}
}

// transport sets no deadline on a response: a model may think for a long time.
func (u *upstream) transport(dial dialer) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err != nil {
				return nil, err
			}
			return &pooledConn{conn, context.AfterFunc(u.ctx, func() { _ = conn.Close() })}, nil
		},
		TLSClientConfig:        &tls.Config{RootCAs: u.roots(), MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    screen.HeadTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxIdleConns:           maxIdleConns,
		MaxIdleConnsPerHost:    maxIdleConns,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseTop,
	}
}

// A pooledConn ends with the gateway, whatever its transport is doing.
type pooledConn struct {
	net.Conn
	forget func() bool
}

func (c *pooledConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
