package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
)

const (
	// Behind a proxy the resolver may never answer for outside names. It gets lookupPatience,
	// and a name on which it stayed silent is not asked for again until silenceMaxAge has passed.
	lookupPatience = 2 * time.Second
	silenceMaxAge  = 5 * time.Minute
	maxSilentNames = 1024
)

// A proxyError is a failure on the way through the user's proxy.
type proxyError struct {
	error
	variable string
}

func (e proxyError) Unwrap() error { return e.error }

// tunnel has the proxy connect to d, by name.
func (u *upstream) tunnel(ctx context.Context, via *hostproxy.Proxy, d destination) (net.Conn, error) {
	conn, err := u.connect(ctx, "tcp", via.URL.Host)
	if err == nil {
		conn, err = via.Tunnel(ctx, conn, d.String(), u.roots)
	}
	if err != nil {
		return nil, proxyError{err, via.Variable}
	}
	return conn, nil
}

// vet checks the addresses of a destination that a proxy is to reach, if the host can learn them.
// The proxy picks among them, so all must pass. They are local if they are on the host's
// loopback, where a proxy would reach its own.
func (u *upstream) vet(ctx context.Context, d destination, check addressCheck) (way path, local bool, err error) {
	passed, err := sift(d, u.tryResolve(ctx, d), check)
	local = len(passed) > 0 && !slices.ContainsFunc(passed, func(a netip.AddrPort) bool { return !a.Addr().IsLoopback() })
	if len(passed) == 0 {
		passed = []netip.AddrPort{{}}
	}
	return path{d, passed, check}, local, err
}

func (u *upstream) tryResolve(ctx context.Context, d destination) []netip.Addr {
	u.mu.Lock()
	silent := time.Since(u.silent[d.name]) < silenceMaxAge
	u.mu.Unlock()
	if silent {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	start := time.Now()
	addrs, err := u.resolve(brief, d)
	if err != nil && time.Since(start) >= lookupPatience {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.silent == nil || len(u.silent) == maxSilentNames {
			u.silent = map[string]time.Time{}
		}
		u.silent[d.name] = time.Now()
	}
	return addrs
}

// httpProxy returns the proxy that takes plain requests for d as they are, if there is one.
func (u *upstream) httpProxy(d destination) *hostproxy.Proxy {
	if via := u.proxies.For(d.host(), d.port); via != nil && via.SpeaksHTTP() {
		return via
	}
	return nil
}

// proxyTransport sends plain requests to the user's proxies, which often allow CONNECT only to port 443.
// It checks no address, and reaches nothing but a proxy.
func (u *upstream) proxyTransport() *http.Transport {
	t := u.transport(func(ctx context.Context, address string) (net.Conn, path, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		conn, err := u.connect(ctx, "tcp", address)
		return conn, path{}, err
	})
	t.ForceAttemptHTTP2 = false
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		if d, ok := parseAddress(r.URL.Host); ok {
			if via := u.httpProxy(d); via != nil {
				return via.URL, nil
			}
		}
		return nil, errors.New("no proxy serves this host")
	}
	return t
}

// throughProxy blames failures on the proxy, and keeps back its demand for a login, which may quote the one that it got.
type throughProxy struct {
	transport *http.Transport
	variable  string
}

func (t throughProxy) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := t.transport.RoundTrip(r)
	if err == nil && resp.StatusCode == http.StatusProxyAuthRequired {
		_ = resp.Body.Close()
		err = hostproxy.StatusError(resp.StatusCode)
	}
	if err != nil {
		return nil, proxyError{err, t.variable}
	}
	return resp, nil
}
