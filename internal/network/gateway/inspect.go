package gateway

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/secret"
	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

// flushDelay is the longest that a body of known length waits in a buffer. Streams do not wait at all.
const flushDelay = 5 * time.Millisecond

// inspect ends a client's TLS at the gateway and forwards its requests one by one.
func (g *Gateway) inspect(c client) {
	hello, err := c.stream.Hello()
	if err != nil {
		if errors.Is(err, sniff.ErrMalformed) {
			g.report(refusal(c.dest, err.Error(), "").Event)
		}
		reset(c.conn)
		return
	}
	if f := g.judgeClaim(c.dest, hello.ServerName); f != nil {
		g.turnAway(c, f)
		return
	}
	g.inFlight.Add(1) // the client waits in silence meanwhile
	cert, err := g.certificate(c.dest, hello)
	g.inFlight.Add(-1)
	if err != nil {
		g.report(refusal(c.dest, "no certificate could be made for it: "+clip(err.Error()), "").Event)
		reset(c.conn)
		return
	}
	visit := &visit{gateway: g, client: c}
	web := newWebConn(c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		visit.to(Inspected, c.dest)
		g.forward(w, r, c.dest)
	}))
	protocols := []string{"h2", "http/1.1"}
	if g.guardsPushes(c.dest) {
		// Over HTTP/2, Debian 12's git now and then garbles a push of more than 1 MiB.
		protocols = protocols[1:]
	}
	t, err := g.handshake(web, cert, protocols...)
	switch {
	case err != nil:
	case g.judgesRequests(c.dest) && t.ConnectionState().NegotiatedProtocol != "h2":
		g.serveFramed(t, web, eventAt(Refused, c.dest))
	default:
		g.web().serve(t, web)
	}
	if visit.leave() || g.ctx.Err() != nil {
		return
	}
	// Some clients object with an alert. Others just leave, as do those that connected ahead of need.
	e := Event{Kind: Distrusted, Host: c.dest.name, Port: c.dest.port, Reason: "the TLS handshake failed: it may pin certificates, or not trust the sandbox's CA",
		Remedy: "make it trust the certificates in $SSL_CERT_FILE, or bind no secret, request rule or push line to this host"}
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		e.Kind, e.Reason = Abandoned, "it left without a request: it may pin certificates, or not trust the sandbox's CA"
	}
	g.report(e)
}

func (g *Gateway) judgeRequest(d destination, bound secret.Binding, r *http.Request) *failure {
	if f := g.judge(d); f != nil {
		return f
	}
	// HTTP/2 can carry a Host header beside its :authority.
	for _, host := range append(r.Header.Values("Host"), r.Host) {
		if f := g.judgeClaim(d, host); f != nil {
			return f
		}
	}
	if f := judgeForm(d, r); f != nil {
		return f
	}
	return judgeCredentials(d, bound, r.Header, r.RequestURI)
}

// judgeForm refuses a request that would reflect a credential added to it, or lead somewhere else.
func judgeForm(d destination, r *http.Request) *failure {
	switch method := strings.ToUpper(r.Method); {
	case method == http.MethodTrace, method == "TRACK", method == http.MethodConnect:
		return refusal(d, method+" is not forwarded to an inspected host, or through a proxy", "")
	case r.URL.Opaque != "":
		return refusal(d, "the request's target is not a path", "")
	}
	return nil
}

func judgeCredentials(d destination, bound secret.Binding, h http.Header, target string) *failure {
	where, found := bound.Foreign(h, target)
	if !found {
		return nil
	}
	return refusal(d, clip(where)+" holds a credential that is not this sandbox's",
		"send the value of $"+clip(strings.Join(bound.Names(), " or $"))+" as it is inside")
}

// forward passes one request to d, and no other host: a redirect goes back to the client.
func (g *Gateway) forward(w http.ResponseWriter, r *http.Request, d destination) {
	bound := g.bound(d)
	if f := g.judgeRequest(d, bound, r); f != nil {
		g.fail(w, r, f)
		return
	}
	g.pass(w, r, d, func(r *http.Request, e Event) { g.forwardJudged(w, r, d, e) })
}

func (g *Gateway) forwardJudged(w http.ResponseWriter, r *http.Request, d destination, e Event) {
	route, transport := g.route(d), g.upstream.pool(d)
	if route != nil {
		transport = g.upstream.routes
	}
	out := &echoWriter{ResponseWriter: w}
	g.exchange(out, r, d, &httputil.ReverseProxy{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return g.sendWithSecrets(transport(), out, r, d, e) }),
		Rewrite: func(p *httputil.ProxyRequest) {
			if aim(p, d, route); route == nil && g.judgesRequests(d) {
				// Under another spelling or port, a server could take it for another site.
				p.Out.Host = strings.TrimSuffix(d.String(), ":443")
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			if route != nil {
				keepOnRoute(resp.Header, route, d.name)
			}
			if len(resp.Trailer) > 0 { // HTTP/1 carries them only after a chunked body
				resp.ContentLength = -1
				resp.Header.Del("Content-Length")
			}
			return out.echo.Response(resp)
		},
	})
	if out.echo != nil {
		out.echo.Header(w.Header()) // the trailers
	}
}

// exchange has proxy carry a request that was judged, and its response.
func (g *Gateway) exchange(w *echoWriter, r *http.Request, d destination, proxy *httputil.ReverseProxy) {
	if !g.requests.take() {
		g.fail(w, r, refusal(d, fmt.Sprintf("%d requests are in flight already", maxRequests), ""))
		return
	}
	defer g.requests.give()
	g.inFlight.Add(1)
	landed := sync.OnceFunc(func() { g.inFlight.Add(-1) })
	defer landed()
	modify := proxy.ModifyResponse
	proxy.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode == http.StatusSwitchingProtocols {
			landed()
		}
		if modify == nil {
			return nil
		}
		return modify(resp)
	}

	// Both bodies flow at once. HTTP/2 always lets them, and HTTP/1 then needs the request's closed in time.
	_ = http.NewResponseController(w).EnableFullDuplex()
	defer func() { _ = r.Body.Close() }()

	proxy.FlushInterval, proxy.BufferPool, proxy.ErrorLog = flushDelay, &g.buffers, silent()
	proxy.ErrorHandler = func(_ http.ResponseWriter, _ *http.Request, err error) {
		if r.Context().Err() != nil {
			panic(http.ErrAbortHandler)
		}
		g.fail(w, r, unreachable(d, err))
	}
	if c, ok := r.Context().Value(handlerKey{}).(*webConn); ok {
		w.busy = func() { c.out.hold(&g.buffers) }
		defer c.out.release() // before anything can close the connection
	}
	proxy.ServeHTTP(w, r)
}

// aim points a request at its server, and undoes what ReverseProxy tidies, so that it stays the client's own.
func aim(p *httputil.ProxyRequest, d destination, route *url.URL) {
	u := p.Out.URL
	u.Scheme, u.Host, u.User, u.RawQuery = "https", d.String(), nil, p.In.URL.RawQuery
	keepPath(u, p.In)
	if named, _ := parseHost(p.In.Host, d.port); named.name != d.name {
		p.Out.Host = strings.TrimSuffix(d.String(), ":443")
	}
	if route != nil {
		u.Scheme, u.Host, p.Out.Host = route.Scheme, route.Host, route.Host
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := p.In.Header[name]; ok {
			p.Out.Header[name] = values
		}
	}
	// The values of the request's trailers arrive in this map, after the body.
	p.Out.Trailer = p.In.Trailer
	// After any other upgrade, such as to h2c, requests would pass unread.
	if !strings.EqualFold(p.Out.Header.Get("Upgrade"), "websocket") {
		p.Out.Header.Del("Upgrade")
		p.Out.Header.Del("Connection")
	}
}

// keepOnRoute rewrites a redirect to a route's own server, whose address means something else inside.
func keepOnRoute(h http.Header, route *url.URL, name string) {
	if u, err := url.Parse(h.Get("Location")); err == nil && u.Scheme == route.Scheme && u.Host == route.Host {
		u.Scheme, u.Host = "https", name
		h.Set("Location", u.String())
	}
}

// An echoWriter swaps values back in interim responses, which ReverseProxy shows to no hook.
type echoWriter struct {
	http.ResponseWriter
	echo *secret.Echo
	// busy, if set, is called before a large part of the body.
	busy func()
}

func (w *echoWriter) Write(p []byte) (int, error) {
	if w.busy != nil && len(p) >= spliceFrom {
		w.busy()
	}
	return w.ResponseWriter.Write(p)
}

func (w *echoWriter) WriteHeader(status int) {
	h := w.Header()
	if status < http.StatusOK {
		if w.echo != nil {
			w.echo.Header(h)
		}
	} else if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // or net/http would guess one
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *echoWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[]byte); ok {
		return *b
	}
	return make([]byte, largeBuffer)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put(&b) }
