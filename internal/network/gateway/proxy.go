package gateway

import (
	"cmp"
	"net"
	"net/http"
	"strconv"
)

// ServeProxy serves clients that name their destination, by HTTP proxying or SOCKS5. It is for a
// sandbox whose traffic cannot be captured. It closes l, and returns nil after Close.
func (g *Gateway) ServeProxy(l net.Listener) error {
	return g.serveConns(g.ctx, l, g.proxied)
}

// proxied grants every tunnel and then judges it, so that a refusal reads as it does when captured.
func (g *Gateway) proxied(c client) {
	target, err := c.stream.Tunnel()
	switch {
	case err != nil:
		reset(c.conn)
	case target == "":
		visit := &visit{gateway: g, client: c}
		defer visit.leave()
		web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.proxyRequest(w, r, visit) }))
		g.serveFramed(web, web, Event{Kind: Refused, Host: "a request to the proxy"})
	default:
		var ok bool
		if c.dest, ok = parseAddress(target); ok && c.dest.port != 0 {
			g.arrive(c)
			return
		}
		g.report(badTarget(target).Event)
		reset(c.conn)
	}
}

// proxyRequest serves a request with an absolute URL.
func (g *Gateway) proxyRequest(w http.ResponseWriter, r *http.Request, visit *visit) {
	port, forward := httpPort, g.forwardPlain
	if r.URL.Scheme == "https" {
		port, forward = httpsPort, g.forward
	}
	d, ok := parseAddress(net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), strconv.Itoa(port))))
	if !ok || d.port == 0 || r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		g.fail(w, r, badTarget(r.URL.Host))
		return
	}
	d, f := g.named(d)
	if f == nil && r.URL.Scheme == "http" && g.route(d) != nil {
		f = onlyTLS(d)
	}
	if f == nil {
		d, f = g.holdRequest(r, d, visit)
	}
	if f != nil {
		g.fail(w, r, f)
		return
	}
	visit.to(Connected, d)
	forward(w, r, d)
}

func badTarget(target string) *failure {
	return &failure{Event: Event{Kind: Refused, Host: `"` + clip(target) + `"`, Reason: "the proxy takes a host and port, or an http or https URL"}}
}
