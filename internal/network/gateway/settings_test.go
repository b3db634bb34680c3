package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// change is setRules for a gateway that is told.
func (w *world) change(secrets []Secret, rules ...string) {
	w.setRules(rules...)
	if err := w.Reconfigure(Config{Policy: w.currentSettings().policy, Ask: w.currentSettings().ask, Secrets: secrets}); err != nil {
		w.Fatal(err)
	}
}

func (w *world) wantOpen(what string, c io.ReadWriter, open bool) {
	w.Helper()
	_, _ = io.WriteString(c, "\x00")
	if _, err := c.Read(make([]byte, 1)); (err == nil) != open {
		w.Errorf("%s: want it open %v, got %v", what, open, err)
	}
}

func echoAll(c *net.TCPConn) { _, _ = io.Copy(c, c) }

func TestChangeCutsWebSocketsAndPooledConnections(t *testing.T) {
	t.Parallel()
	keys := []Secret{{Name: "KEY", StandIn: "stand-in", Value: "value", Hosts: []string{"a.test", "b.test"}}}
	w := newWorld(t, Config{Secrets: keys}, "a.test", "b.test")
	w.serveHTTPS(false, func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			c, _, _ := http.NewResponseController(rw).Hijack()
			defer func() { _ = c.Close() }()
			send(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(c, c)
		}
	}, "a.test", "b.test")
	sockets := map[string]io.ReadWriter{}
	for _, url := range []string{"a.test/one", "a.test/two", "b.test/"} {
		sockets[url] = w.start(w.client(false), get("https://"+url, "Connection", "Upgrade", "Upgrade", "websocket")).Body.(io.ReadWriter)
	}
	if bytes, inFlight := w.Traffic(); bytes == 0 || inFlight != 0 {
		t.Errorf("three idle WebSockets count as %d bytes and %d requests", bytes, inFlight)
	}
	w.change(keys, "a.test", "b.test", "!a.test/one")
	if e := w.await(Cut); e.Path != "/one" || e.Rule != "deny a.test/one" {
		t.Errorf("the cut is %+v", e)
	}
	for url, c := range sockets {
		w.wantOpen(url, c, url != "a.test/one")
	}
	w.change(keys, "a.test")
	w.wantOpen("b.test", sockets["b.test/"], false)
	w.wantOpen("a.test", sockets["a.test/two"], true)

	client := w.client(false)
	w.expect(client, get("https://a.test/"), 200)
	w.change(keys, "a.test", "!"+publicAddr)
	w.expect(client, get("https://a.test/"), 403, "it resolves to "+publicAddr)
	w.wantOpen("a.test", sockets["a.test/two"], false)
}

func TestAskDecidesOneConnection(t *testing.T) {
	t.Parallel()
	asked := make(chan string, 100)
	var yes atomic.Bool
	w := newWorld(t, Config{
		Secrets: []Secret{{Name: "KEY", StandIn: "stand-in", Value: "value", Hosts: []string{"keyed.test"}}},
		Ask: func(ctx context.Context, host string, port uint16) bool {
			asked <- fmt.Sprint(host, ":", port)
			if host == "slow.test" {
				<-ctx.Done()
				asked <- "gone"
			}
			return yes.Load()
		},
	}, "ok.test", "!denied.test", "!part.test/admin", "get.test/** GET", "!203.0.113.9")
	w.serveHTTP(publicAddr+":80", sayHost)
	w.serveHTTPS(true, sayHost, "keyed.test")
	w.serveTCP(publicAddr+":7", echoAll)
	w.setRecord("private.test", "10.0.0.1")
	w.setRecord("listed.test", "203.0.113.9")
	proxy := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = w.ServeProxy(proxy) }()
	wantAsked := func(want string) {
		t.Helper()
		got := ""
		for len(asked) > 0 {
			got += <-asked
		}
		if got != want {
			t.Errorf("asked about %q, want %q", got, want)
		}
	}

	w.expect(w.client(false), get("http://new.test/"), 403, "no rule allows it")
	slow := w.dial("slow.test:7")
	if send(slow, "early"); <-asked != "new.test:80" || <-asked != "slow.test:7" || len(w.lookedUp()) > 0 {
		t.Errorf("looked up %v", w.lookedUp())
	}
	_ = slow.Close()
	<-asked

	yes.Store(true)
	open := w.dial("new.test:7")
	w.wantOpen("an approved connection", open, true)
	if e := w.await(Connected); e.Layer != policy.LayerApproval || e.Rule != "allow new.test:7" {
		t.Errorf("the approval is logged as %+v", e)
	}
	wantAsked("new.test:7")
	for _, c := range []struct {
		r            *http.Request
		status       int
		part, prompt string
	}{
		{get("http://" + publicAddr), 200, "served", publicAddr + ":80"},
		{get("https://keyed.test/"), 200, "served", "keyed.test:443"},
		{get("http://part.test/admin"), 403, "deny part.test/admin", "part.test:80"},
		{get("http://private.test/"), 403, "private", "private.test:80"},
		{get("http://10.0.0.1/"), 403, "private", "10.0.0.1:80"},
		{get("http://listed.test/"), 403, "deny 203.0.113.9", "listed.test:80"},
		{get("http://new.test/", "Host", "other.test"), 403, "other.test", "new.test:80"},
		{get("http://ok.test/", "Host", "other.test"), 403, "other.test", ""},
		{get("http://denied.test/"), 403, "denied by", ""},
		{get("https://x.paddock.internal/"), 403, "serves nothing", ""},
		{request("POST", "http://get.test/", nil), 403, "POST", ""},
	} {
		w.expect(w.client(true), c.r, c.status, c.part)
		wantAsked(c.prompt)
	}

	near := must(net.Dial("tcp", proxy.Addr().String()))
	defer func() { _ = near.Close() }()
	answers := bufio.NewReader(near)
	for _, c := range []struct {
		path, prompt string
		status       int
	}{{"/admin", "", 403}, {"/", "part.test:80", 200}, {"/again", "", 200}} {
		send(near, "GET http://part.test"+c.path+" HTTP/1.1\r\nHost: part.test\r\n\r\n")
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); resp.StatusCode != c.status {
			t.Errorf("%s through the proxy: %s", c.path, resp.Status)
		}
		wantAsked(c.prompt)
	}

	yes.Store(false)
	w.expect(w.client(true), get("https://keyed.test/"), 403, "no rule allows it")
	w.change(nil, "!other.test")
	w.wantOpen("an approved connection, after a change", open, true)
	w.change(nil, "!new.test")
	w.wantOpen("an approved connection, after a deny", open, false)
}

// The clock is made up, and so all connections are pipes.
func TestIdleConnectionIsNotCut(t *testing.T) {
	t.Parallel()
	const silence = 24 * time.Hour
	for _, h2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			authority := must(ca.Open(t.TempDir()))
			cert, roots := must(authority.Certificate("api.test")), x509.NewCertPool()
			roots.AddCert(must(x509.ParseCertificate(cert.Certificate[0])))
			rules := policy.New(policy.Layer{Rules: []policy.Rule{must(policy.ParseRule(policy.Allow, "api.test/** GET"))}})
			g := must(New(Config{Policy: func() *policy.Policy { return rules }, Authority: authority, Roots: func() *x509.CertPool { return roots }}))
			inside, outside := &webServer{g.ctx, make(chan net.Conn)}, &webServer{g.ctx, make(chan net.Conn)}
			g.upstream.interfaces = func() ([]net.Addr, error) { return nil, nil }
			g.upstream.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(publicAddr)}, nil
			}
			g.upstream.connect = func(context.Context, string, string) (net.Conn, error) {
				near, far := net.Pipe()
				outside.conns <- far
				return near, nil
			}
			server := &http.Server{ErrorLog: discardLogger(), TLSConfig: &tls.Config{Certificates: []tls.Certificate{*cert}}, Protocols: new(http.Protocols)}
			server.Protocols.SetHTTP1(!h2)
			server.Protocols.SetHTTP2(h2)
			server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for _, word := range []string{"before ", "after"} {
					time.Sleep(silence)
					if _, inFlight := g.Traffic(); inFlight != 1 {
						t.Errorf("%d requests are in flight", inFlight)
					}
					send(w, word)
					_ = http.NewResponseController(w).Flush()
				}
			})
			var serving sync.WaitGroup
			serving.Go(func() { _ = server.ServeTLS(outside, "", "") })
			serving.Go(func() {
				_ = g.serveConns(g.ctx, inside, func(c client) {
					c.dest = destination{name: "api.test", port: httpsPort}
					g.handle(c)
				})
			})
			defer func() {
				_, _ = g.Close(), server.Close()
				serving.Wait()
			}()
			transport := &http.Transport{ForceAttemptHTTP2: h2, TLSClientConfig: &tls.Config{RootCAs: roots},
				DialContext: func(context.Context, string, string) (net.Conn, error) {
					near, far := net.Pipe()
					inside.conns <- far
					return near, nil
				}}
			resp, err := transport.RoundTrip(get("https://api.test/"))
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = resp.Body.Close() }()
			if body, err := io.ReadAll(resp.Body); string(body) != "before after" || err != nil || resp.ProtoAtLeast(2, 0) != h2 {
				t.Errorf("over %s: %q, %v", resp.Proto, body, err)
			}
		})
	}
}
