package gateway

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
)

// ServeProxy serves clients that use the gateway as an HTTP or SOCKS5 proxy. It is for a sandbox whose traffic cannot
// be captured. It closes l when it returns, and returns nil after Close.
func (g *Gateway) ServeProxy(l net.Listener) error {
	return g.serveConns(g.ctx, l, g.serveProxyConn)
}

// serveProxyConn serves one proxy client. It accepts every tunnel request and checks the destination afterwards, so
// that a refusal looks the same as on a captured connection.
func (g *Gateway) serveProxyConn(caller client) {
	target, err := caller.stream.Tunnel()
	switch {
	case err != nil:
		reset(caller.conn)
	case target == "":
		tracker := &requestTracker{gateway: g, client: caller}
		defer tracker.finish()
		web := newWebConn(caller, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.proxyRequest(w, r, tracker) }))
		g.serveFramed(web, web, Event{Kind: Refused, Host: "a request to the proxy"})
	default:
		var ok bool
		if caller.dest, ok = parseAddress(target); ok && caller.dest.port != 0 {
			g.handleAddress(caller)
			return
		}
		g.report(badTarget(target).Event)
		reset(caller.conn)
	}
}

// proxyRequest serves a request with an absolute URL.
func (g *Gateway) proxyRequest(w http.ResponseWriter, r *http.Request, tracker *requestTracker) {
	port, forward := httpPort, g.forwardPlain
	if r.URL.Scheme == "https" {
		port, forward = httpsPort, g.forward
	}
	dest, ok := parseAddress(net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), strconv.Itoa(port))))
	webScheme := r.URL.Scheme == "http" || r.URL.Scheme == "https"
	if !ok || dest.port == 0 || !webScheme {
		g.failRequest(w, r, badTarget(r.URL.Host))
		return
	}
	dest, failed := g.resolveStandIn(dest)
	if failed == nil && r.URL.Scheme == "http" && g.route(dest) != nil {
		failed = tlsRequired(dest)
	}
	if failed == nil {
		dest, failed = g.awaitRequestApproval(r, dest, tracker)
	}
	if failed != nil {
		g.failRequest(w, r, failed)
		return
	}
	tracker.track(Connected, dest)
	forward(w, r, dest)
}

func badTarget(target string) *failure {
	return &failure{Event: Event{Kind: Refused, Host: `"` + clip(target) + `"`, Reason: "the proxy takes a host and port, or an http or https URL"}}
}
