package gateway

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/gateway/screen"
)

// relayRequests serves a client request by request, if it speaks plain HTTP and the user's proxy does too.
func (g *Gateway) relayRequests(c client, patience time.Duration) bool {
	if g.upstream.httpProxy(c.dest) == nil || c.sniff(patience) != screen.HTTP {
		return false
	}
	defer g.open(eventAt(Connected, c.dest).by(g.verdict(c.dest)), c.meter)()
	web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.forwardPlain(w, r, c.dest) }))
	g.web().serve(web, web)
	return true
}

// forwardPlain passes one request to d without TLS, where a proxy on either side rules out relaying its bytes.
// It is judged as a relayed one is, and no secret is swapped in.
func (g *Gateway) forwardPlain(w http.ResponseWriter, r *http.Request, d destination) {
	f := g.judgeRelayed(d, screen.Claim{Hosts: []string{r.Host}, Header: r.Header, Target: r.RequestURI})
	if f == nil {
		f = judgeForm(d, r)
	}
	via := g.upstream.httpProxy(d)
	if f == nil && via != nil {
		if local, err := g.upstream.vet(r.Context(), d, g.upstream.allowed(d)); err != nil {
			f = unreachable(d, err)
		} else if len(local) > 0 {
			via = nil
		}
	}
	if f != nil {
		g.fail(w, r, f)
		return
	}
	var transport http.RoundTripper = g.upstream.hosts()
	if via != nil {
		transport = throughProxy{g.upstream.proxied(), via.Variable}
	}
	g.exchange(&echoWriter{ResponseWriter: w}, r, d, &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			aim(p, d, nil)
			// A proxy goes where the request says, so it must say d and nothing of the client's choice.
			p.Out.URL.Scheme, p.Out.Host = "http", strings.TrimSuffix(d.String(), ":80")
			if via != nil && p.Out.URL.Opaque != "" {
				p.Out.URL.Opaque = "//" + p.Out.Host + p.Out.URL.Opaque
			}
		},
	})
}
