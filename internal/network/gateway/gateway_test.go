package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestAllowedAndRefusedNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "*.ok.test", "!bad.ok.test")
	w.serveHTTP(publicAddr+":80", sayHost)
	w.serveHTTPS(true, sayHost, "a.ok.test")
	c := w.client(true)
	w.expect(c, get("http://A.ok.test/"), 200, "served A.ok.test")
	if r, _ := w.expect(c, get("https://a.ok.test/"), 200); !w.issuedBy(w.internet, r) || r.ProtoMajor != 2 {
		t.Error("a host with no secret was inspected")
	}
	if s := w.Summary(); s != "" {
		t.Errorf("summary with no refusal: %s", s)
	}
	w.expect(c, get("http://other.test/"), 403, "other.test:80", "no rule allows it", "paddock net allow other.test,")
	w.expect(c, get("http://other.test:8080/"), 403, "paddock net allow other.test:8080,")
	w.expect(c, get("http://"+publicAddr+"/"), 403, "paddock net allow "+publicAddr)
	w.contains(w.withRemedy(Event{Allow: []string{"-s.test"}}).Remedy, "paddock net allow -- -s.test,")
	w.expect(c, get("http://198.19.0.9/"), 403, "stands for no name")
	for range 2 {
		if r, _ := w.expect(c, get("https://bad.ok.test/"), 403, `"deny bad.ok.test" (flags)`); !w.issuedBy(w.sandbox, r) {
			t.Error("the refusal is not under the sandbox's CA")
		}
	}
	w.contains(w.Summary(), "paddock: refused bad.ok.test:443", "(2 times)", "paddock net allow other.test,")
	if got := w.lookedUp(); !slices.Equal(got, []string{"a.ok.test.", "a.ok.test."}) {
		t.Errorf("looked up %q", got)
	}
}

func TestResolvedAddressIsCheckedEachTime(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "ok.test", "10.9.0.0/16", "!203.0.113.66")
	for _, a := range []string{publicAddr, ownAddr, "203.0.113.66", "127.0.0.1", "10.0.0.1", "10.9.0.1", "[2001:db8::1]"} {
		w.serveHTTP(a+":80", sayHost)
	}
	for _, c := range []struct {
		addrs  string
		status int
		says   string
	}{
		{publicAddr, 200, "served"},
		{"127.0.0.1", 403, "paddock net allow 127.0.0.1:80"},
		{"::ffff:10.0.0.1", 403, "resolves to 10.0.0.1"},
		{ownAddr, 403, "machine's own"},
		{"203.0.113.66", 403, "deny 203.0.113.66"},
		{"10.9.0.1", 200, "served"},
		{"2001:db8::1", 200, "served"},
		{"2001:db8::2 203.0.113.9 " + publicAddr, 200, "served"},
		{"127.0.0.1 203.0.113.9", 502, "connection refused"},
		{"", 502, "no such host"},
	} {
		w.setRecord("ok.test", strings.Fields(c.addrs)...)
		w.expect(w.client(false), get("http://ok.test/"), c.status, c.says)
	}
}

func TestSlowAddressIsOvertaken(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "ok.test")
	w.serveHTTP(publicAddr+":80", sayHost)
	w.setRecord("ok.test", "2001:db8::1", publicAddr)
	w.upstream.connect = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasPrefix(address, "[") {
			<-ctx.Done()
		}
		return w.connect(ctx, network, address)
	}
	w.expect(w.client(false), get("http://ok.test/"), 200)
}

func TestRawTCP(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "db.test:25", "db.test:26", publicAddr+":25")
	w.serveTCP(publicAddr+":25", func(c *net.TCPConn) {
		send(c, "hello")
		n, _ := io.Copy(c, c)
		send(c, fmt.Sprint(n))
	})
	for _, address := range []string{"db.test:25", publicAddr + ":25"} {
		for _, words := range []string{"ping", "\x16", "SSH-2.0-x\r\n", "\x00\x01", "GET key\r\n"} {
			c := w.dial(address)
			receive(c, len("hello"))
			send(c, words)
			echo := receive(c, len(words))
			_ = c.CloseWrite()
			if rest, err := io.ReadAll(c); echo != words || string(rest) != fmt.Sprint(len(words)) || err != nil {
				t.Errorf("%q came back as %q, then %q, %v", words, echo, rest, err)
			}
		}
	}
	for _, address := range []string{"db.test:22", "db.test:26"} {
		if _, err := io.ReadAll(w.dial(address)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s: got %v, want a reset", address, err)
		}
	}
}

func TestUpstreamResetIsPassedOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "db.test")
	w.serveTCP(publicAddr+":7", func(c *net.TCPConn) {
		receive(c, 1)
		reset(c)
	})
	c := w.dial("db.test:7")
	send(c, "\x00")
	if _, err := io.ReadAll(c); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

func TestSpliceIsExactAndReleasesItsPipe(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{})
	in, src := tcpPair()
	dst, out := tcpPair()
	data := make([]byte, 4<<20)
	must(rand.Read(data))
	done := make(chan error)
	go func() { done <- w.copyConn(dst, src, &newMeter(new(atomic.Uint64)).sent) }()
	for range 2 {
		go send(in, string(data))
		if receive(out, len(data)) != string(data) {
			t.Fatal("the bytes changed")
		}
		eventually(t, func() bool { return len(w.splices) == 0 })
	}
	if err := errors.Join(in.Close(), <-done, src.Close(), dst.Close(), out.Close()); err != nil {
		t.Error(err)
	}
}

func eventually(t *testing.T, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > testTimeout {
			stacks := make([]byte, 1<<20)
			t.Fatalf("still waiting:\n%s", stacks[:runtime.Stack(stacks, true)])
		}
	}
}

// crumbs writes each byte of a hello in a record and a segment of its own.
type crumbs struct {
	net.Conn
	done bool
}

func (c *crumbs) Write(p []byte) (int, error) {
	if c.done {
		return c.Conn.Write(p)
	}
	c.done = true
	for _, b := range p[5:] {
		if _, err := c.Conn.Write([]byte{22, 3, 1, 0, 1, b}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestServerNameIsChecked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: secrets}, "ok.test", "also.test", "api.test")
	w.serveHTTPS(false, sayHost, "ok.test")
	for _, c := range []struct{ to, name, want string }{
		{"ok.test", "ok.test", "served"},
		{"ok.test", "", "served"},
		{"ok.test", "also.test", "served"},
		{"ok.test", "other.test", "paddock net allow other.test"},
		{"ok.test", "ok.test\x00.other.test", "not a host name"},
		{"ok.test", "api.test", "only reached under its own name"},
		{"api.test", "ok.test", "only reached under its own name"},
	} {
		for _, whole := range []bool{true, false} {
			conn := tls.Client(&crumbs{w.dial(c.to + ":443"), whole}, &tls.Config{ServerName: c.name, InsecureSkipVerify: true})
			send(conn, "GET / HTTP/1.0\r\n\r\n")
			w.contains(string(must(io.ReadAll(conn))), c.want)
		}
	}
}

func TestHostIsCheckedOnEveryRequest(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: secrets}, "ok.test", "also.test", "api.test")
	w.serveHTTP(publicAddr+":80", func(rw http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Host, "other") {
			t.Errorf("the server got a request for %s", r.Host)
		}
		_, _ = fmt.Fprint(rw, must(io.Copy(io.Discard, r.Body)))
	})
	const lookalike = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
	for last, status := range map[string]int{
		"GET / HTTP/1.1\r\nHost: also.test:80\r\n\r\n":               200,
		"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n":                   403,
		"GET http://other.test/ HTTP/1.1\r\nHost: ok.test\r\n\r\n":   403,
		"CONNECT other.test:80 HTTP/1.1\r\nHost: ok.test:80\r\n\r\n": 403,
		lookalike: 403,
	} {
		c := w.dial("ok.test:80")
		replies := bufio.NewReader(c)
		exchange := func(request string) int {
			send(c, request)
			r, err := http.ReadResponse(replies, nil)
			if err != nil {
				t.Fatal(err)
			}
			must(io.ReadAll(r.Body))
			_ = r.Body.Close()
			return r.StatusCode
		}
		got := []int{
			exchange(fmt.Sprintf("POST / HTTP/1.1\r\nHost: ok.test\r\nContent-Length: %d\r\n\r\n%s", len(lookalike), lookalike)),
			exchange(fmt.Sprintf("POST / HTTP/1.1\r\nHost: ok.test\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(lookalike), lookalike)),
			exchange("GET / HTTP/1.1\r\nHost: ok.test\r\nConnection: upgrade\r\nUpgrade: declined\r\n\r\n"),
			exchange(last),
		}
		if !slices.Equal(got, []int{200, 200, 200, status}) {
			t.Errorf("%q: got %v", last, got)
		}
	}

	c := w.client(false)
	upload := bytes.Repeat([]byte("x"), 3<<20)
	w.expect(c, request("PUT", "http://ok.test/", bytes.NewReader(upload)), 200, fmt.Sprint(len(upload)))
	w.setRules()
	w.expect(c, get("http://ok.test/"), 403)
}

func TestClearHTTP2IsChecked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "ok.test")
	w.serveHTTP(publicAddr+":80", sayHost)
	c := w.client(true)
	transport := c.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	for range 2 {
		w.expect(c, get("http://ok.test/", "X-Long", strings.Repeat("~", 40<<10)), 200, "served ok.test")
	}
	if r, err := c.Do(get("http://ok.test/", "Host", "other.test")); err == nil {
		t.Errorf("got %s, %v", r.Status, r.Body.Close())
	}
	w.contains(w.Summary(), "refused other.test:80")
}

func TestDNSOverTCP(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{})
	tcp := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return w.dial(resolverAddress), nil }}
	if got := must(tcp.LookupHost(t.Context(), "a.test.")); !slices.Equal(got, []string{"198.18.1.0"}) {
		t.Errorf("got %v", got)
	}
	if _, err := tcp.LookupTXT(t.Context(), "a.test."); err == nil {
		t.Error("a refused name has a TXT record")
	}
	w.contains(w.Summary(), "refused a.test: no rule")
}

func TestConnectionCap(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "db.test")
	w.serveTCP(publicAddr+":7", func(c *net.TCPConn) {
		send(c, "!")
		_, _ = io.Copy(c, c)
	})
	for range maxConnections - 1 {
		w.connections.tryAcquire()
	}
	last := w.dial("db.test:7")
	receive(last, 1)
	if _, err := io.ReadAll(w.dial("db.test:7")); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
	_ = last.Close()
	eventually(t, func() bool { return len(w.connections) < maxConnections })
	receive(w.dial("db.test:7"), 1)
}

func TestSummaryIsBoundedAndEscaped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{})
	for i := range 5000 {
		w.report(Event{Host: fmt.Sprintf("\x1b[2J%d", i), Port: 1, Remedy: "x"})
	}
	s := w.Summary()
	w.contains(s, "and 4990 more")
	if strings.Count(s, "\n") > 2*maxSummaryItems+1 || strings.Contains(s, "\x1b") || len(w.summary.tallies) > maxTallies {
		t.Errorf("%q", s)
	}
}

func TestDataSentBeforeCloseIsDelivered(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{}, "db.test")
	dialling, got := make(chan bool), make(chan string)
	w.serveTCP(publicAddr+":7", func(c *net.TCPConn) { got <- string(must(io.ReadAll(c))) })
	w.upstream.connect = func(ctx context.Context, network, address string) (net.Conn, error) {
		close(dialling)
		return w.connect(ctx, network, address)
	}
	c := w.dial("db.test:7")
	send(c, "bye")
	_ = c.Close()
	<-dialling
	_ = w.Close()
	if words := <-got; words != "bye" {
		t.Errorf("got %q", words)
	}
}

// Not parallel: it counts the goroutines of the process.
func TestCloseLeavesNothing(t *testing.T) {
	before := runtime.NumGoroutine()
	t.Run("busy", func(t *testing.T) {
		w := newWorld(t, Config{Secrets: secrets}, "ok.test", "api.test")
		w.serveHTTPS(true, func(rw http.ResponseWriter, r *http.Request) {
			rw.(http.Flusher).Flush()
			<-r.Context().Done()
		}, "ok.test", "api.test")
		open := []io.Reader{w.dial("other.test:443"), w.dial("api.test:443"), w.dial(resolverAddress)}
		for _, h2 := range []bool{false, true} {
			for _, url := range []string{"https://ok.test", "https://api.test"} {
				r := w.start(w.client(h2), get(url))
				open = append(open, r.Body)
			}
		}
		_ = w.Close()
		for i, r := range open {
			if _, err := io.ReadAll(r); err == nil && i >= 3 {
				t.Errorf("response %d looks complete", i)
			}
		}
	})
	eventually(t, func() bool { return runtime.NumGoroutine() <= before })
}
