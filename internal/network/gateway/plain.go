package gateway

import (
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

// relayRequests serves a client request by request, if it speaks plain HTTP and the user's proxy does too.
func (g *Gateway) relayRequests(c client, patience time.Duration) bool {
	if g.upstream.httpProxy(c.dest) == nil || c.sniff(patience) != sniff.HTTP {
		return false
	}
	g.servePlain(c)
	return true
}

// servePlain serves a client that speaks HTTP/1 in the clear, request by request.
func (g *Gateway) servePlain(c client) {
	defer g.open(eventAt(Connected, c.dest).by(g.verdict(c.dest)), c.meter)()
	defer g.tieClient(c.conn, c.dest)()
	web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.forwardPlain(w, r, c.dest) }))
	g.serveFramed(web, web, eventAt(Refused, c.dest))
}

// forwardPlain passes one request to d without TLS, where request rules or a proxy on either side rule out relaying its bytes.
// It is judged as a relayed one is, and no secret is swapped in.
func (g *Gateway) forwardPlain(w http.ResponseWriter, r *http.Request, d destination) {
	f := g.judgeRelayed(d, sniff.Claim{Hosts: []string{r.Host}, Header: r.Header, Target: r.RequestURI})
	if f == nil {
		f = judgeForm(d, r)
	}
	if f != nil {
		g.fail(w, r, f)
		return
	}
	g.pass(w, r, d, func(r *http.Request, e Event) { g.forwardJudgedPlain(w, r, d, e) })
}

func (g *Gateway) forwardJudgedPlain(w http.ResponseWriter, r *http.Request, d destination, e Event) {
	via := g.upstream.httpProxy(d)
	if via != nil {
		way, local, err := g.upstream.vet(r.Context(), d, g.upstream.allowed(d))
		if err != nil {
			g.fail(w, r, unreachable(d, err))
			return
		}
		if local {
			via = nil
		} else {
			// The pool's connections go to the proxy, and say nothing of d.
			var untie func()
			r, untie = g.tieRequest(r, way.judge)
			defer untie()
		}
	}
	var transport http.RoundTripper = g.upstream.pool(d)()
	if via != nil {
		transport = throughProxy{g.upstream.proxied(), via.Variable}
	}
	g.exchange(&echoWriter{ResponseWriter: w}, r, d, &httputil.ReverseProxy{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return g.send(transport, r, e) }),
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
