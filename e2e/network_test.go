package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// fetchers print the body at the URL that follows them, and fail on an error status.
var fetchers = map[string][]string{
	"curl": {"curl", "-sS", "--fail-with-body"},
	"node": {"node", "-e", `fetch(process.argv[1]).then(async r => { console.log(await r.text()); process.exitCode = r.ok ? 0 : 1 })`},
	"python3": {"python3", "-c", `import sys, urllib.request as u
try: print(u.urlopen(sys.argv[1]).read().decode())
except u.HTTPError as e: print(e.read().decode()); sys.exit(1)`},
}

func mentions(t *testing.T, s string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(s, part) {
			t.Errorf("%q is not in:\n%s", part, s)
		}
	}
}

func TestClientsReachOnlyAllowedHosts(t *testing.T) {
	lab.Case(t, lab.HostPrograms, lab.Capture)
	t.Parallel()
	for tool, command := range fetchers {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			lab.Need(t, tool)
			l := lab.New(t)
			l.Setenv("NODE_EXTRA_CA_CERTS", l.WriteFile("~/ca.pem", l.CAPEM()))
			l.Serve("ok.example", lab.Text("hello"))
			l.Serve("other.example", lab.Text("leak"))
			fetch := func(url string) lab.Result {
				return l.Paddock(append(append([]string{"run", "--allow", "ok.example", "--"}, command...), url)...)
			}
			for _, scheme := range []string{"http", "https"} {
				if r := fetch(scheme + "://ok.example/"); r.OK() != "hello" || strings.Contains(r.Stderr, "paddock") {
					t.Error(r)
				}
				r := fetch(scheme + "://other.example/")
				if r.Status == 0 {
					t.Error(r)
				}
				mentions(t, r.Stdout, "no rule allows it", "paddock net allow other.example")
				mentions(t, r.Stderr, "refused other.example", "paddock net allow other.example")
			}
			for _, q := range l.Queries() {
				if q.Name != "ok.example" {
					t.Errorf("the resolver was asked for %v", q)
				}
			}
		})
	}
}

func TestAllowedHostKeepsItsCertificateOverIPv6(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.HostV6("six.example").HTTPS(443, lab.Text("hello"))
	r := l.Paddock("run", "--allow", "six.example:443", "--", "curl", "-v", "https://six.example/")
	mentions(t, r.OK()+r.Stderr, "hello", lab.CAName)
}

func TestRawTCPWithTheServerFirstAndHalfClose(t *testing.T) {
	lab.Case(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	h := l.Host("db.example")
	for _, port := range []uint16{25, 26} {
		h.TCP(port, func(c *net.TCPConn) {
			io.WriteString(c, "hello")
			n, _ := io.Copy(io.Discard, c)
			io.WriteString(c, fmt.Sprint(n))
		})
	}
	const talk = `import socket, sys
s = socket.create_connection(("db.example", int(sys.argv[1])))
print(s.recv(5).decode())
s.sendall(bytes(5000000))
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`
	if got := l.Paddock("run", "--allow", "db.example:25", "--", "python3", "-c", talk, "25").OK(); got != "hello\n5000000" {
		t.Errorf("got %q", got)
	}
	r := l.Paddock("run", "--allow", "db.example:25", "--", "python3", "-c", talk, "26")
	mentions(t, r.Stderr, "ConnectionResetError", "paddock net allow db.example:26")
}

func TestAddressesNeedTheirOwnRule(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	direct := l.Serve("ok.example", lab.Text("hello")).Addr.String()
	local, err := net.Listen("tcp", ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer local.Close()
	go http.Serve(local, lab.Text("hello"))
	port := fmt.Sprint(local.Addr().(*net.TCPAddr).Port)
	l.SetRecords("loop.example", "A 127.0.0.1")
	l.SetRecords("own.example", "A "+lab.MachineV4)
	curl := []string{"--", "curl", "-sS", "http://" + direct, "http://loop.example:" + port, "http://own.example:" + port}
	run := []string{"run", "--allow", "*.example"}
	refused := l.Paddock(slices.Concat(run, curl)...).OK()
	for _, address := range []string{direct, "127.0.0.1:" + port, lab.MachineV4 + ":" + port} {
		mentions(t, refused, "refused", "paddock net allow "+address)
		run = append(run, "--allow", address)
	}
	if got := l.Paddock(slices.Concat(run, curl)...).OK(); strings.Count(got, "hello") != 3 || strings.Contains(refused, "hello") {
		t.Errorf("without the rules:\n%s\nwith them:\n%s", refused, got)
	}
	mentions(t, l.Paddock("run", "--allow", "ok.example", "--deny", direct, "--", "curl", "-sS", "http://ok.example").OK(), "deny "+direct)
}

func TestAllowedAddressIsNoWayToAnotherName(t *testing.T) {
	lab.Case(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	var served atomic.Int32
	count := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) })
	h := l.Host("ok.example", "other.example")
	h.HTTP(80, count)
	h.HTTPS(443, count)
	const script = `status() { curl -sS -o /dev/null -w '%{http_code} ' "$@"; }
status --connect-to ::ok.example: https://other.example/
status -H 'Host: other.example' http://ok.example/`
	if got := l.Paddock("run", "--allow", "ok.example", "--", "sh", "-c", script).OK(); got != "403 403" || served.Load() != 0 {
		t.Errorf("got %q, and the server %d requests", got, served.Load())
	}
	if got := l.Paddock("run", "--allow", "*.example", "--", "sh", "-c", script).OK(); got != "200 200" {
		t.Errorf("with both names allowed: got %q", got)
	}
}

func TestOnlyAllowedNamesReachTheResolver(t *testing.T) {
	lab.Core(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.SetRecords("ok.example", `TXT "note"`, "MX 10 mail.example.", "SRV 1 1 5 database.example.")
	// The types are A, AAAA, TXT, MX, SRV, NS, CNAME and SOA.
	const ask = `import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.connect(("198.18.0.2", 53))
for name in b"\2ok\7example", b"\4data\2ok\7example":
  for kind in 1, 28, 16, 15, 33, 2, 5, 6:
    s.send(bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + name + bytes([0, 0, kind, 0, 1]))
    answer = s.recv(512)
    print(socket.inet_ntoa(answer[-4:]) if kind == 1 else answer)`
	mentions(t, l.Paddock("run", "--allow", "ok.example:443", "--", "python3", "-c", ask).OK(), "note", "mail", "database", "198.18.1.")
	for _, q := range l.Queries() {
		if q.Name != "ok.example" || q.Type == "A" {
			t.Errorf("the resolver was asked for %v", q)
		}
	}
}
