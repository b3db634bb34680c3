package gateway

import (
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

const (
	standIn = "paddock-0123456789"
	value   = "sk-the-made-up-value-of-the-key"
)

var secrets = []Secret{{Name: "KEY", StandIn: standIn, Value: value, Hosts: []string{"api.test", "api.test:8080"}}}

// everyVersion runs a test against api.test, with each version of HTTP on each side.
func everyVersion(t *testing.T, test func(w *world, c *http.Client, serve func(http.HandlerFunc))) {
	t.Parallel()
	for _, v := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("h2 inside %v, outside %v", v[0], v[1]), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, Config{Secrets: secrets}, "api.test", "ok.test")
			test(w, w.client(v[0]), func(h http.HandlerFunc) { w.serveHTTPS(v[1], h, "api.test", "ok.test") })
		})
	}
}

// sayRequest shouts, so that the value is not swapped back.
func sayRequest(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	send(w, strings.ToUpper(fmt.Sprintln(r.Host, r.Header, user, password, string(must(io.ReadAll(r.Body))))))
}

func basicAuth(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestValueGoesOnlyToItsHost(t *testing.T) {
	everyVersion(t, func(w *world, c *http.Client, serve func(http.HandlerFunc)) {
		serve(func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/away" {
				http.Redirect(rw, r, "https://ok.test/", http.StatusFound)
				return
			}
			sayRequest(rw, r)
		})
		w.serveHTTP(publicAddr+":80", sayRequest)
		w.serveHTTP(publicAddr+":8080", sayRequest)
		r, _ := w.expect(c, request("POST", "https://api.test/", strings.NewReader("body "+standIn), "X-Api-Key", standIn), 200,
			strings.ToUpper("X-Api-Key:["+value+"]"), strings.ToUpper("body "+standIn))
		if !w.issuedBy(w.sandbox, r) {
			w.Error("not inspected")
		}
		w.expect(c, get("https://api.test/", "Authorization", basicAuth("git:"+standIn)), 200, strings.ToUpper("git "+value))
		for _, url := range []string{"https://ok.test/", "http://api.test/", "http://api.test:8080/", "https://api.test/away"} {
			w.expect(c, get(url, "X-Api-Key", standIn), 200, strings.ToUpper("X-Api-Key:["+standIn+"]"))
		}
		w.expect(c, get("https://api.test/", "Host", "ok.test", "X-Api-Key", standIn), 403, "own name")
		w.expect(c, request("TRACE", "https://api.test/", nil, "X-Api-Key", standIn), 403, "TRACE")
		for _, url := range []string{"https://api.test/", "http://api.test/", "http://api.test:8080/"} {
			w.expect(c, get(url, "X-Api-Key", standIn, "Authorization", "Bearer stranger"), 403, "Authorization header", "$KEY")
		}
		w.setRules()
		w.expect(c, get("https://api.test/"), 403, "no rule")
	})
}

func TestRequestIsForwardedUnchanged(t *testing.T) {
	everyVersion(t, func(w *world, c *http.Client, serve func(http.HandlerFunc)) {
		serve(func(rw http.ResponseWriter, r *http.Request) {
			rw.Header()["Content-Type"] = nil
			send(rw, fmt.Sprintln(r.RequestURI, r.Header))
		})
		r := get("https://api.test/?b=1;a=%zz", "User-Agent", "", "X-Forwarded-Host", "mine")
		r.URL.Opaque = "/a%2fb/../{c}|"
		if resp, _ := w.expect(c, r, 200, "/a%2fb/../{c}|?b=1;a=%zz map[X-Forwarded-Host:[mine]]\n"); resp.Header.Get("Content-Type") != "" {
			w.Errorf("a type was added: %v", resp.Header)
		}
		w.expect(c, get("https://api.test//a//b?"), 200, "//a//b? ")
	})
}

func TestEchoIsSwappedBack(t *testing.T) {
	everyVersion(t, func(w *world, c *http.Client, serve func(http.HandlerFunc)) {
		serve(func(rw http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("Authorization")
			rw.Header().Set("Seen", key)
			rw.WriteHeader(http.StatusEarlyHints)
			switch r.URL.Path {
			case "/gzip":
				rw.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
				z := gzip.NewWriter(rw)
				send(z, key)
				_ = z.Close()
			case "/large":
				rw.Header().Set("Content-Length", fmt.Sprint(10000*len(key)))
				send(rw, strings.Repeat(key, 10000))
			case "/trailer":
				rw.Header().Set("Trailer", "Late")
				send(rw, key)
				rw.Header().Set("Late", key)
			default:
				send(rw, key)
			}
		})
		for _, key := range []string{"Bearer " + standIn, basicAuth("u:" + standIn)} {
			for _, path := range []string{"/", "/gzip", "/large", "/trailer"} {
				r, body := w.expect(c, get("https://api.test"+path, "Authorization", key, "Accept-Encoding", "br, gzip"), 200, key)
				all := fmt.Sprint(r.Header, r.Trailer, body)
				if r.Header.Get("Seen") != key || path == "/trailer" && r.Trailer.Get("Late") != key ||
					strings.Contains(all, value) || strings.Contains(all, basicAuth("u:"+value)) {
					w.Errorf("%s: %.300s", path, all)
				}
			}
		}
	})
}

func TestEventsArriveOneByOneAndAnAbortIsAnError(t *testing.T) {
	everyVersion(t, func(w *world, c *http.Client, serve func(http.HandlerFunc)) {
		next := make(chan string)
		serve(func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Type", "text/event-stream")
			rw.(http.Flusher).Flush()
			for event := range next {
				send(rw, event)
				rw.(http.Flusher).Flush()
			}
			panic(http.ErrAbortHandler)
		})
		r := w.start(c, get("https://api.test/", "X-Api-Key", standIn))
		for _, step := range [][2]string{{"data: 1\n\n", "data: 1\n\n"}, {"data: " + value[:9], "data: "}, {value[9:] + "\n\n", standIn + "\n\n"}} {
			next <- step[0]
			if got := receive(r.Body, len(step[1])); got != step[1] {
				w.Errorf("got %q, want %q", got, step[1])
			}
		}
		close(next)
		if _, err := io.ReadAll(r.Body); err == nil {
			w.Error("the abort looks like an end")
		}
	})
}

func TestTwoWayStreamWithTrailers(t *testing.T) {
	everyVersion(t, func(w *world, c *http.Client, serve func(http.HandlerFunc)) {
		serve(func(rw http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(rw).EnableFullDuplex()
			rw.Header().Set("Content-Type", "application/grpc")
			rw.(http.Flusher).Flush()
			for range 2 {
				send(rw, receive(r.Body, 4))
				rw.(http.Flusher).Flush()
			}
			must(io.ReadAll(r.Body))
			rw.Header().Set(http.TrailerPrefix+"Grpc-Status", r.Trailer.Get("Sum"))
		})
		body, talk := io.Pipe()
		req := request("POST", "https://api.test/", body, "Te", "trailers")
		req.Trailer = http.Header{"Sum": {"7"}}
		go send(talk, "asks") // it ends as the value starts
		r, err := c.Do(req)
		if err != nil {
			w.Fatal(err)
		}
		defer func() { _ = r.Body.Close() }()
		got := receive(r.Body, 4)
		send(talk, "more")
		_ = talk.Close()
		if got += string(must(io.ReadAll(r.Body))); got != "asksmore" || r.Trailer.Get("Grpc-Status") != "7" {
			w.Errorf("got %q and %v", got, r.Trailer)
		}
	})
}

func TestWebSocket(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: secrets}, "api.test", "ok.test")
	echo := func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "websocket" {
			send(rw, "upgrade to ["+r.Header.Get("Upgrade")+"]")
			return
		}
		c := must(websocket.Accept(rw, r, nil))
		defer func() { _ = c.CloseNow() }()
		kind, message, _ := c.Read(r.Context())
		_ = c.Write(r.Context(), kind, fmt.Append(message, r.Header.Get("X-Api-Key") == value))
	}
	w.serveHTTPS(true, echo, "api.test")
	w.serveHTTP(publicAddr+":80", echo)
	for url, want := range map[string]string{"wss://api.test/": "swapped true", "ws://ok.test/": "swapped false"} {
		c, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPClient: w.client(true), HTTPHeader: http.Header{"X-Api-Key": {standIn}}}) //nolint:bodyclose // Dial closes it
		if err != nil {
			t.Fatal(err)
		}
		_ = c.Write(t.Context(), websocket.MessageText, []byte("swapped "))
		if _, got, err := c.Read(t.Context()); string(got) != want {
			t.Errorf("%s: got %q, %v", url, got, err)
		}
		_ = c.CloseNow()
	}
	w.expect(w.client(false), get("https://api.test/", "Connection", "Upgrade", "Upgrade", "h2c"), 200, "upgrade to []")
}

func TestUpstreamFailures(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: secrets}, "api.test")
	c := w.client(false)
	w.expect(c, get("https://api.test/"), 502, "connection refused")
	w.serveHTTPS(false, sayHost, "wrong.test")
	w.expect(c, get("https://api.test/"), 502, "certificate is not trusted")
	w.setRecord("api.test", "10.0.0.1")
	w.expect(c, get("https://api.test/"), 403, "resolves to 10.0.0.1")

	w.setRecord("api.test", publicAddr)
	w.serveHTTPS(false, func(rw http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(rw).Hijack()
		send(conn, r.Header.Get("X-Api-Key")+"\r\n\r\n")
		_ = conn.Close()
	}, "api.test")
	if _, body := w.expect(c, get("https://api.test/", "X-Api-Key", standIn), 502); strings.Contains(body, value) {
		t.Errorf("the error holds the value: %s", body)
	}
}

func TestPinningIsReported(t *testing.T) {
	t.Parallel()
	w := newWorld(t, Config{Secrets: secrets}, "api.test")
	w.serveHTTPS(false, sayHost, "api.test")
	abandon := func() {
		quiet := tls.Client(w.dial("api.test:443"), &tls.Config{InsecureSkipVerify: true})
		_, _ = quiet.Handshake(), quiet.Close()
		w.await(Abandoned)
	}
	abandon()
	w.contains(w.Summary(), "api.test:443", "pin certificates")
	abandon()
	w.expect(w.client(false), get("https://api.test/"), 200)
	if s := w.Summary(); s != "" {
		t.Errorf("a spare connection to a host that works was reported: %s", s)
	}
	if tls.Client(w.dial("api.test:443"), &tls.Config{ServerName: "api.test", RootCAs: x509.NewCertPool()}).Handshake() == nil {
		t.Fatal("the handshake passed with no roots")
	}
	w.await(Distrusted)
	w.contains(w.Summary(), "api.test:443", "pin certificates", "bind no secret")
}

func TestRoute(t *testing.T) {
	t.Parallel()
	const name = "model" + spec.RouteSuffix
	config := Config{
		Routes:  []spec.Route{{Name: name, Upstream: &url.URL{Scheme: "http", Host: "127.0.0.1:4000"}}},
		Secrets: []Secret{{Name: "KEY", StandIn: standIn, Value: value, Hosts: []string{name}}},
	}
	w := newWorld(t, config, "*")
	w.serveHTTP("127.0.0.1:4000", func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1" {
			http.Redirect(rw, r, "http://"+r.Host+"/v1/", http.StatusFound)
			return
		}
		sayRequest(rw, r)
	})
	w.expect(w.client(true), get("https://"+name+"/v1", "X-Api-Key", standIn), 200, "127.0.0.1:4000 ", strings.ToUpper(value))
	for _, url := range []string{"http://" + name, "http://" + name + ":443", "https://other" + spec.RouteSuffix} {
		w.expect(w.client(true), get(url), 403)
	}
	if got := w.lookedUp(); len(got) > 0 {
		t.Errorf("looked up %q", got)
	}
	for _, rules := range [][]string{nil, {name, "!127.0.0.0/8"}} {
		w = newWorld(t, config, rules...)
		w.expect(w.client(true), get("https://"+name), 403)
	}
}

func BenchmarkRequest(b *testing.B) {
	for _, host := range []string{"ok.test", "api.test"} {
		for _, size := range []int{100, 64 << 20} {
			b.Run(fmt.Sprint(host, "/", size), func(b *testing.B) {
				w, data := newWorld(b, Config{Secrets: secrets}, host), make([]byte, size)
				w.serveHTTPS(false, func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(data) }, host)
				c := w.client(false)
				b.SetBytes(int64(size))
				for b.Loop() {
					must(io.Copy(io.Discard, w.start(c, get("https://"+host, "X-Api-Key", standIn)).Body))
				}
			})
		}
	}
}
