package gateway

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

// relayRequests serves a client request by request if it speaks plain HTTP and the user has an HTTP proxy for its
// destination. It reports whether it served the client.
func (g *Gateway) relayRequests(c client, timeout time.Duration) bool {
	if g.upstream.httpProxy(c.dest) == nil || c.sniff(timeout) != sniff.HTTP {
		return false
	}
	g.servePlain(c)
	return true
}

// servePlain serves a client that speaks unencrypted HTTP/1, request by request.
func (g *Gateway) servePlain(c client) {
	defer g.reportOpen(newEvent(Connected, c.dest).withVerdict(g.verdict(c.dest)), c.meter)()
	defer g.watchClient(c.conn, c.dest)()
	web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.forwardPlain(w, r, c.dest) }))
	g.serveFramed(web, web, newEvent(Refused, c.dest))
}

// forwardPlain forwards one request to dest without TLS. It is used when the bytes cannot simply be relayed, because of
// request rules or because a proxy is involved on either side. The request is checked like a relayed one, and no secret
// is substituted.
func (g *Gateway) forwardPlain(w http.ResponseWriter, r *http.Request, dest destination) {
	f := g.checkRelayed(dest, sniff.Claim{Hosts: []string{r.Host}, Header: r.Header, Target: r.RequestURI})
	if f == nil {
		f = checkRequestForm(dest, r)
	}
	if f != nil {
		g.failRequest(w, r, f)
		return
	}
	g.filterAndSend(w, r, dest, func(r *http.Request, e Event) { g.forwardCheckedPlain(w, r, dest, e) })
}

// forwardCheckedPlain sends an unencrypted request that has passed every check, through the user's proxy if there is
// one.
func (g *Gateway) forwardCheckedPlain(w http.ResponseWriter, r *http.Request, dest destination, event Event) {
	via := g.upstream.httpProxy(dest)
	if via != nil {
		dialed, local, err := g.upstream.checkProxiedAddrs(r.Context(), dest, g.upstream.requireAllowed(dest))
		if err != nil {
			g.failRequest(w, r, unreachable(dest, err))
			return
		}
		if local {
			via = nil
		} else {
			// The pooled connections go to the proxy, so their watches do not cover dest. Watch the request instead.
			var unwatch func()
			r, unwatch = g.watchRequest(r, dialed.recheck)
			defer unwatch()
		}
	}
	var transport http.RoundTripper = g.upstream.pool(dest)()
	if via != nil {
		transport = proxyRoundTripper{g.upstream.proxyPool(), via.Variable}
	}
	g.exchange(&echoWriter{ResponseWriter: w}, r, dest, &httputil.ReverseProxy{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return g.send(transport, r, event) }),
		Rewrite: func(p *httputil.ProxyRequest) {
			setUpstreamTarget(p, dest, nil)
			// A proxy connects to whichever host the request names, so that must be dest and not a host that the client
			// chose.
			p.Out.URL.Scheme, p.Out.Host = "http", strings.TrimSuffix(dest.String(), ":80")
			if via != nil && p.Out.URL.Opaque != "" {
				p.Out.URL.Opaque = "//" + p.Out.Host + p.Out.URL.Opaque
			}
		},
	})
}
