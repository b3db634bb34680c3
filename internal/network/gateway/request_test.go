package gateway

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// A witness is a server that notes each request it gets. It declines every upgrade but one at /ok/ws.
type witness struct {
	mu   sync.Mutex
	seen []string
}

func (s *witness) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.seen = append(s.seen, strings.TrimSpace(fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", r.Header.Get("Upgrade"), r.Header.Get("Content-Encoding"), string(body))))
	s.mu.Unlock()
	if r.URL.Path == "/ok/ws" {
		c, rw, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = c.Close() }()
		send(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(c, rw)
	}
}

func (s *witness) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := strings.Join(s.seen, "; ")
	s.seen = nil
	return seen
}

// converse sends each request once the one before is answered, and returns the statuses until the connection ends.
func converse(c net.Conn, requests ...string) string {
	var statuses []string
	replies := bufio.NewReader(c)
	for _, r := range requests {
		_, _ = io.WriteString(c, strings.ReplaceAll(r, "\n", "\r\n"))
		resp, err := http.ReadResponse(replies, nil)
		if err != nil {
			break
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		statuses = append(statuses, resp.Status[:3])
	}
	return strings.Join(statuses, " ")
}

func TestRequestRulesCannotBeBypassed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Sandbox: "work/two"}, "api.test/ok/** GET", "api.test/form POST", "!api.test/ok/admin/**", "other.test")
	var server witness
	w.serveHTTP(publicAddr+":80", server.serve)
	w.serveHTTPS(true, server.serve, "api.test")
	proxy := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = w.ServeProxy(proxy) }()
	viaProxy := func() net.Conn {
		c := must(net.Dial("tcp", proxy.Addr().String()))
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	secure := func(c net.Conn) net.Conn {
		return tls.Client(c, &tls.Config{ServerName: "api.test", InsecureSkipVerify: true})
	}
	const host, upgrade = " HTTP/1.1\nHost: api.test\n", "Connection: Upgrade\nUpgrade: "
	for dialed, dial := range map[string]func() net.Conn{
		"plain": func() net.Conn { return w.dial("api.test:80") },
		"TLS":   func() net.Conn { return secure(w.dial("api.test:443")) },
		"tunnel": func() net.Conn {
			c := viaProxy()
			send(c, "CONNECT api.test:443 HTTP/1.1\r\n\r\n")
			for reply := ""; !strings.HasSuffix(reply, "\r\n\r\n"); {
				reply += receive(c, 1)
			}
			return secure(c)
		},
	} {
		for _, c := range []struct{ requests, statuses, seen string }{
			{"GET /ok/a%2Eb?q=/../x" + host + "|GET /no" + host + "|PUT /ok/a" + host, "200 403 403", "GET api.test/ok/a%2Eb?q=/../x"},
			{"GET /ok/../no" + host + "|GET /ok/%2e%2e/no" + host + "|GET /ok/..%2fno" + host + `|GET /ok/..\no` + host, "403 403 403 403", ""},
			{"GET /ok//admin" + host + "|GET /ok/%61dmin/x" + host + "|GET /ok/ADMIN" + host + "|GET /ok/admin;x" + host, "403 403 403 403", ""},
			{"GET http://api.test/ok/a" + host + "|GET http://api.test/no" + host + "|GET http://api.test/ok/../no" + host, "200 403 403", "GET api.test/ok/a"},
			{"GET http://other.test/ok/a" + host + "|CONNECT api.test:443" + host + "|OPTIONS *" + host, "403 403 403", ""},
			{"GET /ok/a HTTP/1.1\nHost: API.test.:81\n", "200", "GET api.test/ok/a"},
			{"POST /form" + host + "X-HTTP-Method-Override: post\n|POST /form" + host + "X_HTTP_Method_Override: DELETE\n|POST /form?%5Fmethod=PUT" + host, "200 403 403", "POST api.test/form"},
			{"GET /ok/a" + host + "X-Original-URL: /no\n", "403", ""},
			{"GET /ok/a" + host + upgrade + "h2c\n|GET /no" + host, "200 403", "GET api.test/ok/a"},
			{"GET /ok/a" + host + upgrade + "websocket\n|GET /no" + host, "200 403", "GET api.test/ok/a websocket"},
			{"POST /form" + host + "Transfer-Encoding: chunked\n\n1\nx\n0\n", "200", "POST api.test/form x"},
			{"GET /ok/a" + host + "|POST /form" + host + "Content-Length: 3\nTransfer-Encoding: chunked\n\n0\n", "200", "GET api.test/ok/a"},
		} {
			statuses := converse(dial(), strings.Split(strings.ReplaceAll(c.requests, "|", "\n|")+"\n", "|")...)
			if seen := server.take(); statuses != c.statuses || seen != c.seen {
				t.Errorf("%s, %q: got %q, and the server saw %q", dialed, c.requests, statuses, seen)
			}
		}
		c := dial()
		if got := converse(c, "GET /ok/ws"+host+upgrade+"websocket\n\n"); got != "101" {
			t.Fatalf("%s: a WebSocket got %s", dialed, got)
		}
		if send(c, "\x81\x02hi"); receive(c, 4) != "\x81\x02hi" || server.take() == "" {
			t.Errorf("%s: the WebSocket does not echo", dialed)
		}
	}

	for _, scheme := range []string{"http", "https"} {
		got := converse(viaProxy(), "GET "+scheme+"://api.test/ok/a"+host+"\n", "GET "+scheme+"://api.test/no"+host+"\n")
		if seen := server.take(); got != "200 403" || seen != "GET api.test/ok/a" {
			t.Errorf("%s through the proxy: %s, %s", scheme, got, seen)
		}
	}
	for _, words := range []string{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET /no\r\n"} {
		c := w.dial("api.test:80")
		send(c, words)
		if reply, err := io.ReadAll(c); err == nil || len(reply) > 0 {
			t.Errorf("%q got %q", words, reply)
		}
	}
	h2 := w.client(true)
	w.expect(h2, get("http://other.test/no", "Host", "api.test"), 403, "only reached under its own name")
	w.expect(h2, get("https://api.test/no?key=x"), 403, "GET /no: no rule allows it", "paddock net allow -s work/two 'api.test/no GET'")
	w.expect(h2, get("https://api.test/ok/admin/x"), 403, `"deny api.test/ok/admin/**" (flags)`)
	if _, body := w.expect(h2, get("https://api.test/**"), 403); strings.Contains(body, "net allow") {
		t.Errorf("the client's own wildcard is offered as a rule: %s", body)
	}
	if r, _ := w.expect(h2, get("https://api.test/ok/a"), 200); r.ProtoMajor != 2 || server.take() != "GET api.test/ok/a" {
		t.Error("HTTP/2 is not checked as HTTP/1 is")
	}
}

func TestPushInEverySpelling(t *testing.T) {
	t.Parallel()
	line := must(policy.ParsePush("git.test/acme/shop", []string{"agent/*"}))
	line.Origin = "paddock.mod:3"
	w := newWorld(t, Config{Pushes: policy.Pushes{line}}, "*.test")
	var server witness
	w.serveHTTP(publicAddr+":80", server.serve)
	w.serveHTTPS(true, server.serve, "git.test")
	push := func(branch, capabilities string) string {
		command := strings.Repeat(strings.Repeat("a", 40)+" ", 2) + "refs/heads/" + branch + "\x00" + capabilities
		return fmt.Sprintf("%04x%s0000PACK", len(command)+4, command)
	}
	zipped := func(s string) string {
		var b bytes.Buffer
		z := gzip.NewWriter(&b)
		send(z, s)
		_ = z.Close()
		return b.String()
	}
	good, bad := push("agent/x", "report-status"), push("main", "report-status")
	const pack = "/acme/shop.git/git-receive-pack"
	client := w.client(true)
	for _, origin := range []string{"https://git.test", "http://git.test"} {
		for _, c := range []struct {
			request, body, coding string
			status                int
			reply, seen           string
		}{
			{"POST " + pack, good, "", 200, "", good},
			{"POST /acme/%73hop/git-receive-pack", good, "", 200, "", good},
			{"POST " + pack, zipped(good), "gzip", 200, "", good},
			{"POST " + pack, "0000", "", 200, "", "0000"},
			{"POST /other/git-upload-pack", "want", "", 200, "", "want"},
			{"PUT /api/v4/projects/acme%2Fshop/issues/1", "issue", "", 200, "", "issue"},
			{"PUT /acme/shop.git/info/lfs/objects/1", "large", "", 200, "", "large"},
			{"GET /git/git/blob/git-receive-pack", "", "", 200, "", "/git-receive-pack"},

			{"POST " + pack, bad, "", 200, "ng refs/heads/main paddock: only agent/* can be pushed to", ""},
			{"POST " + pack, zipped(bad), "gzip", 200, "ng refs/heads/main", ""},
			{"POST " + pack, push("main", ""), "", 403, "paddock.mod:3", ""},
			{"POST " + pack, good, "br", 403, "not with gzip", ""},
			{"POST " + pack, "0000" + bad, "", 403, "cannot be read", ""},
			{"POST /other/git-receive-pack", "0000", "", 200, "", ""},
			{"POST /acme/shop/../other/git-receive-pack", good, "", 200, "no push line", ""},
			{"POST /acme/Shop/git-receive-pack", good, "", 200, "no push line", ""},
			{"POST /acme%2fshop/git-receive-pack", good, "", 403, "may be a push", ""},
			{"POST /acme/shop/GIT-RECEIVE-PACK", bad, "", 403, "may be a push", ""},
			{"POST /acme/shop/git-receive%252dpack", bad, "", 403, "may be a push", ""},
			{"POST " + pack + "/", bad, "", 403, "may be a push", ""},
			{"POST /acme/shop/info/refs?service=git-receive-pack", bad, "", 403, "may be a push", ""},
			{"GET " + pack, bad, "", 403, "may be a push", ""},
			{"PROPFIND /other/", "", "", 403, "WebDAV", ""},
			{"PUT /other/refs/heads/main", "id", "", 403, "WebDAV", ""},
			{"PUT /acme/shop/config", "x", "", 403, "WebDAV", ""},
			{"POST /other.git/HEAD?_method=DELETE", "", "", 403, "WebDAV", ""},
		} {
			method, path, _ := strings.Cut(c.request, " ")
			w.expect(client, request(method, origin+path, strings.NewReader(c.body), "Content-Encoding", c.coding), c.status, c.reply)
			if seen := server.take(); (seen == "") != (c.seen == "") || !strings.HasSuffix(seen, c.seen) || strings.Contains(seen, "gzip") {
				t.Errorf("%s %s: the server saw %q", origin, c.request, seen)
			}
		}
	}
	if e := w.await(Pushed); e.Repository != "git.test/acme/shop" || !slices.Equal(e.Refs, []string{"refs/heads/agent/x"}) || e.Origin != line.Origin {
		t.Errorf("%+v", e)
	}
	w.expect(client, request("POST", "http://other.test"+pack, strings.NewReader(bad), "Host", "git.test"), 403, "its own name")
	w.expect(client, request("POST", "http://other.test"+pack, strings.NewReader(bad)), 200)
}

func TestRefusedSecretIsRenewed(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	renew := func(context.Context) (string, error) { return fmt.Sprint("made-up-value-", runs.Add(1)), nil }
	w := newWorld(t, Config{Secrets: []Secret{
		{Name: "KEY", StandIn: "stand-in", Value: "made-up-value-0", Hosts: []string{"a.test"}, Renew: renew},
		{Name: "KEY", StandIn: "stand-in", Value: "made-up-value-0", Hosts: []string{"b.test"}, Renew: renew, Shared: true},
		{Name: "BAD", StandIn: "broken", Value: "made-up-other", Hosts: []string{"a.test"},
			Renew: func(context.Context) (string, error) { return "", errors.New("it is locked") }},
	}}, "*.test")
	w.serveHTTPS(true, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != "made-up-value-1" || r.URL.Path == "/never" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		send(w, fmt.Sprint(len(body), " made-up-value-0 made-up-value-1"))
	}, "a.test", "b.test")
	c := w.client(true)
	w.expect(c, get("https://a.test/"), 401)
	if runs.Load() != 0 {
		t.Error("renewed for a request without the secret")
	}
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			w.expect(c, request("POST", "https://a.test/", bytes.NewReader(make([]byte, 300_000)), "X-Api-Key", "stand-in"), 200, "300000 stand-in stand-in")
		})
	}
	clients.Wait()
	w.expect(c, get("https://b.test/", "X-Api-Key", "stand-in"), 200)
	w.expect(c, get("https://a.test/never", "X-Api-Key", "stand-in"), 401)
	if runs.Load() != 1 {
		t.Errorf("renewed %d times", runs.Load())
	}
	w.expect(c, get("https://a.test/", "X-Api-Key", "broken"), 401)
	w.contains(w.Summary(), "could not renew the secret BAD", "it is locked")
}

func TestEventsCarryBytesAndNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: []Secret{
		{Name: "USED", StandIn: "one", Value: "made-up-value", Hosts: []string{"a.test"}},
		{Name: "IDLE", StandIn: "two", Value: "made-up-other", Hosts: []string{"a.test"}},
	}}, "*.test")
	const size = 1 << 20
	w.serveTCP(publicAddr+":7", func(c *net.TCPConn) {
		_, _ = io.Copy(io.Discard, c)
		_, _ = c.Write(make([]byte, 2*size))
	})
	c := w.dial("raw.test:7")
	must(c.Write(make([]byte, size)))
	_ = c.CloseWrite()
	must(io.Copy(io.Discard, c))
	if e := w.await(Closed); e.Sent != size || e.Received != 2*size || e.Duration <= 0 || e.Rule != "allow *.test" || e.Layer != "flags" {
		t.Errorf("%+v", e)
	}
	near, far := tcpPair()
	in, out := tcpPair()
	go func() { _, _ = near.Write(make([]byte, size)); _ = near.Close() }()
	go func() { _, _ = io.Copy(io.Discard, out); _ = out.Close() }()
	spliced := counter{total: new(atomic.Uint64)}
	if err := errors.Join(w.copyConn(in, far, &spliced), in.Close(), far.Close()); err != nil || spliced.bytes.Load() != size {
		t.Errorf("spliced %d bytes: %v", spliced.bytes.Load(), err)
	}

	w.serveHTTPS(false, sayHost, "a.test")
	w.expect(w.client(false), get("https://a.test/path?private", "X-Api-Key", "one", "Connection", "close"), 200)
	e := w.await(Requested)
	if got := fmt.Sprint(e.Method, e.Path, e.Status, e.Secrets); got != "GET/path200 [USED]" || strings.Contains(fmt.Sprint(e), "private") {
		t.Errorf("%+v", e)
	}
	if e := w.await(Closed); e.Host != "a.test" || e.Sent == 0 || e.Received == 0 {
		t.Errorf("%+v", e)
	}
}
