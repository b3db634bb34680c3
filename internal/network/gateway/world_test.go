package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

const (
	publicAddr = "203.0.113.1"
	ownAddr    = "203.0.113.200"
	// testTimeout ends a test that would otherwise hang.
	testTimeout = 20 * time.Second
)

// A world is a gateway between a made-up sandbox and a made-up internet, both on loopback.
type world struct {
	testing.TB
	*Gateway
	inside   *webServer // only as a listener that is fed by hand
	resolver *net.Resolver
	internet *ca.Authority
	sandbox  *ca.Authority

	mu      sync.Mutex
	rules   *policy.Policy
	records map[string][]string // publicAddr for any other name
	servers map[string]string   // from a made-up address to a real one
	lookups []string
	events  chan Event
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newWorld takes rules to allow, or to deny if they start with "!".
func newWorld(t testing.TB, c Config, rules ...string) *world {
	w := &world{
		TB: t, records: map[string][]string{}, servers: map[string]string{}, events: make(chan Event, 1000),
		internet: must(ca.Open(t.TempDir())), sandbox: must(ca.Open(t.TempDir())),
	}
	w.setRules(rules...)
	roots := x509.NewCertPool()
	c.Authority, c.Roots = w.sandbox, func() *x509.CertPool { return roots }
	c.Policy = func() *policy.Policy {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.rules
	}
	c.Observe = func(e Event) {
		select {
		case w.events <- e:
		default:
		}
	}
	w.Gateway = must(New(c))
	w.upstream.lookup, w.upstream.connect = w.lookup, w.connect
	w.upstream.interfaces = func() ([]net.Addr, error) { return []net.Addr{&net.IPNet{IP: net.ParseIP(ownAddr)}}, nil }
	w.inside = &webServer{ctx: w.ctx, conns: make(chan net.Conn)}
	udp := must(net.ListenPacket("udp", "127.0.0.1:0"))
	w.resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", udp.LocalAddr().String())
	}}
	served := make(chan error)
	go func() { served <- w.ServeDNS(udp) }()
	go func() { served <- w.ServeCaptured(w.inside) }()
	t.Cleanup(func() {
		for _, err := range []error{w.Close(), <-served, <-served} {
			if err != nil {
				t.Error(err)
			}
		}
	})
	return w
}

func (w *world) setRules(rules ...string) {
	l := policy.Layer{Name: "flags"}
	for _, s := range rules {
		action := policy.Allow
		if strings.HasPrefix(s, "!") {
			action = policy.Deny
		}
		l.Rules = append(l.Rules, must(policy.ParseRule(action, strings.TrimPrefix(s, "!"))))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rules = policy.New(l)
}

func (w *world) setRecord(name string, addrs ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records[name+"."] = addrs
}

func (w *world) lookup(_ context.Context, _, name string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups = append(w.lookups, name)
	records, ok := w.records[name]
	if !ok {
		records = []string{publicAddr}
	}
	var addrs []netip.Addr
	for _, r := range records {
		addrs = append(addrs, netip.MustParseAddr(r))
	}
	return addrs, nil
}

func (w *world) lookedUp() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.lookups)
}

// connect reaches the test's own servers and nothing else.
func (w *world) connect(_ context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	server, ok := w.servers[address]
	w.mu.Unlock()
	if !ok {
		return nil, syscall.ECONNREFUSED
	}
	return net.Dial("tcp", server)
}

func (w *world) listen(address string) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	w.Cleanup(func() { _ = l.Close() })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[address] = l.Addr().String()
	return l
}

func (w *world) serveTCP(address string, serve func(*net.TCPConn)) {
	l := w.listen(address)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer func() { _ = c.Close() }()
				serve(c.(*net.TCPConn))
			}()
		}
	}()
}

// serveHTTP serves in the clear, HTTP/2 included.
func (w *world) serveHTTP(address string, h http.HandlerFunc) {
	s := &httptest.Server{Listener: w.listen(address), Config: &http.Server{Handler: h, Protocols: new(http.Protocols)}}
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	w.Cleanup(func() { _ = s.Config.Close() })
}

// serveHTTPS serves names on port 443 of publicAddr, with certificates that the gateway trusts.
func (w *world) serveHTTPS(h2 bool, h http.HandlerFunc, names ...string) {
	s := &httptest.Server{Listener: w.listen(publicAddr + ":443"), EnableHTTP2: h2, TLS: &tls.Config{},
		Config: &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}}
	if h2 {
		s.TLS.NextProtos = []string{"h2", "http/1.1"}
	}
	for _, name := range names {
		cert := must(w.internet.Certificate(name))
		s.TLS.Certificates = append(s.TLS.Certificates, *cert)
		w.upstream.roots().AddCert(must(x509.ParseCertificate(cert.Certificate[0])))
	}
	s.StartTLS()
	w.Cleanup(func() { _ = s.Config.Close() })
}

// tcpPair returns the two ends of a connection over loopback.
func tcpPair() (near, far *net.TCPConn) {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer func() { _ = l.Close() }()
	return must(net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))), must(l.AcceptTCP())
}

type capturedConn struct {
	*net.TCPConn
	to net.Addr
}

func (c capturedConn) LocalAddr() net.Addr { return c.to }

// dial connects as a program inside does.
func (w *world) dial(address string) *net.TCPConn {
	d, _ := parseAddress(address)
	if d.name != "" {
		d.addr = must(w.resolver.LookupNetIP(w.Context(), "ip", d.name+"."))[0]
	}
	near, far := tcpPair()
	w.Cleanup(func() { _ = near.Close() })
	_ = near.SetDeadline(time.Now().Add(testTimeout))
	w.inside.conns <- capturedConn{far, net.TCPAddrFromAddrPort(netip.AddrPortFrom(d.addr, d.port))}
	return near
}

// client takes any certificate. Tests ask issuer whose it was.
func (w *world) client(h2 bool) *http.Client {
	t := &http.Transport{
		DialContext:       func(_ context.Context, _, address string) (net.Conn, error) { return w.dial(address), nil },
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2: h2, DisableCompression: true,
	}
	w.Cleanup(t.CloseIdleConnections)
	return &http.Client{Transport: t}
}

func (w *world) issuedBy(a *ca.Authority, r http.Response) bool {
	return slices.Equal(r.TLS.PeerCertificates[0].Raw, must(a.Certificate(r.Request.URL.Hostname())).Certificate[0])
}

// request takes headers as name, value, name, value.
func request(method, url string, body io.Reader, headers ...string) *http.Request {
	r := must(http.NewRequestWithContext(context.Background(), method, url, body))
	for pair := range slices.Chunk(headers, 2) {
		if pair[0] == "Host" {
			r.Host = pair[1]
		} else {
			r.Header.Add(pair[0], pair[1])
		}
	}
	return r
}

// start sends r, and leaves the body open until the test ends.
func (w *world) start(c *http.Client, r *http.Request) http.Response {
	w.Helper()
	resp, err := c.Do(r)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { _ = resp.Body.Close() })
	return *resp
}

// expect sends r, and wants a status and a body that holds each of the parts.
func (w *world) expect(c *http.Client, r *http.Request, status int, parts ...string) (http.Response, string) {
	w.Helper()
	resp := w.start(c, r)
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		w.Errorf("%s %v: got %d, %.200q, %v; want %d", r.URL, r.Header, resp.StatusCode, body, err, status)
	}
	w.contains(string(body), parts...)
	return resp, string(body)
}

func (w *world) contains(s string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(s, part) {
			w.Errorf("%q is not in %.1000q", part, s)
		}
	}
}

func (w *world) await(kind EventKind) Event {
	w.Helper()
	for timeout := time.After(testTimeout); ; {
		select {
		case e := <-w.events:
			if e.Kind == kind {
				return e
			}
		case <-timeout:
			w.Fatalf("no event of kind %d", kind)
		}
	}
}

func get(url string, headers ...string) *http.Request {
	return request(http.MethodGet, url, nil, headers...)
}

func sayHost(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "served "+r.Host) }

func send(c io.Writer, s string) { must(io.WriteString(c, s)) }

func receive(r io.Reader, n int) string {
	b := make([]byte, n)
	must(io.ReadFull(r, b))
	return string(b)
}
