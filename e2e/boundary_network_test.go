package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// rawClient is the start of a Python program whose status sends bytes, and returns the status of the answer.
const rawClient = `import socket, ssl, sys
def status(s, data):
  try:
    s.sendall(data)
    reply = b""
    while not reply.endswith(b"\r\n\r\n") and (byte := s.recv(1)): reply += byte
    return reply[9:12].decode() or "closed"
  except OSError: return "closed"
def head(host): return b"HEAD / HTTP/1.1\r\nHost: " + host + b"\r\n\r\n"
def dial(host, port=80): return socket.create_connection((host, port))
`

func TestEmptyAllowlistAllowsNothing(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.Serve("github.com", lab.Text("hello"))
	mentions(t, l.Paddock("run", "--no-network", "--", "curl", "-sS", "https://github.com").OK(), "no rule allows it")
	if r := l.Paddock("run", "--allow", "bad name", "--", "touch", "ran"); r.Status != 125 || l.Exists("ran") || len(l.Queries()) > 0 {
		t.Errorf("%v, after the queries %v", r, l.Queries())
	}
	mentions(t, l.Paddock("run", "--", "curl", "-sS", "https://github.com").OK(), "hello")
}

func TestNamesInDisguiseAreRefused(t *testing.T) {
	lab.Core(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	h := l.Host("ok.example", "a.ok.example", "notok.example", "ok.example.no.test")
	h.HTTP(80, lab.Text(""))
	got := l.Paddock("run", "--allow", "ok.example", "--allow", "*.ok.example", "--", "python3", "-c", rawClient+`
def ask(*labels):
  s = socket.socket(type=socket.SOCK_DGRAM)
  s.sendto(b"\0\1\1\0\0\1" + bytes(6) + b"".join(bytes([len(l)]) + l for l in labels) + b"\0\0\1\0\1", ("198.18.0.2", 53))
  s.settimeout(30)
  reply = s.recv(512)
  return status(dial(socket.inet_ntoa(reply[-4:])), b"HEAD / HTTP/1.0\r\n\r\n") if reply[7] else "none"
number = b"%d" % int.from_bytes(socket.inet_aton(sys.argv[1]), "big")
print(ask(b"A", b"OK", b"example"), status(dial("ok.example"), head(b"OK.example.:80")))
print(*[ask(*name) for name in [(b"notok", b"example"), (b"ok", b"example", b"no", b"test"), (b"no", b"test\0", b"ok", b"example"),
  (b"no.test", b"ok", b"example"), (number,), sys.argv[1].encode().split(b".")]])
print(*[status(dial("ok.example"), head(host)) for host in [b"no.test\0.ok.example", b"ok.example@no.test", b"no.test#.ok.example", number]])`,
		h.Addr.String()).OK()
	if allowed, rest, _ := strings.Cut(got, "\n"); allowed != "200 200" || strings.Contains(rest, "200") || len(strings.Fields(rest)) != 10 {
		t.Errorf("got:\n%s", got)
	}
	for _, q := range l.Queries() {
		if q.Name != "ok.example" && q.Name != "a.ok.example" {
			t.Errorf("the resolver was asked for %v", q)
		}
	}
}

func TestSecondLookUpIsCheckedToo(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	serveOnMachine(t, "127.0.0.1:21030", func(*net.TCPConn) { t.Error("the host's loopback was reached") })
	l.SetRecords("mapped.example", "AAAA ::ffff:127.0.0.1")
	l.Host("turn.example").HTTP(21030, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close") // as a proxy, the gateway would use this one again
		l.SetRecords("turn.example", "A 127.0.0.1")
	}))
	got := l.Paddock("run", "--allow", "*.example", "--", "sh", "-c",
		`for name in turn turn mapped; do curl -sS -o /dev/null -w '%{http_code} ' http://$name.example:21030; done`).OK()
	if got != "200 403 403" {
		t.Errorf("got %q", got)
	}
}

func TestOtherNameOnAReusedConnectionOrInPieces(t *testing.T) {
	lab.Core(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.Setenv("KEY", boundValue)
	h := l.Host("api.example", "ok.example", "no.test")
	serve := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Host == "no.test" || r.TLS != nil && r.TLS.ServerName == "no.test" {
			t.Error("the server was asked for no.test")
		}
	})
	h.HTTP(80, serve)
	h.HTTPS(443, serve)
	got := l.Paddock("run", "--secret", "KEY@api.example", "--allow", "ok.example", "--", "python3", "-c", rawClient+`
context = ssl.create_default_context()
for s, own, other in (context.wrap_socket(dial("api.example", 443), server_hostname="api.example"), b"api.example", b"ok.example"), (dial("ok.example"), b"ok.example", b"no.test"):
  print(status(s, head(own)), status(s, head(other)))
for name in "ok.example", "no.test":
  s, incoming, outgoing = dial("ok.example", 443), ssl.MemoryBIO(), ssl.MemoryBIO()
  s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
  tls, first = context.wrap_bio(incoming, outgoing, server_hostname=name), True
  while True:
    try: tls.do_handshake(); break
    except ssl.SSLWantReadError: data = outgoing.read()
    if first:
      for byte in data[5:]: s.sendall(data[:3] + bytes([0, 1, byte]))
    else: s.sendall(data)
    first = False
    incoming.write(s.recv(65536) or sys.exit("closed"))
  print(name, sys.argv[1] in str(tls.getpeercert()["issuer"]))`, lab.CAName).OK()
	if got != "200 403\n200 403\nok.example True\nno.test False" {
		t.Errorf("got:\n%s", got)
	}
}

func TestUDPAndICMPAndIPv6FailAtOnce(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	v4, v6 := l.Serve("ok.example", lab.Text("")), l.HostV6("six.example")
	v6.HTTP(80, lab.Text(""))
	sinks := []*net.UDPConn{v4.ListenUDP(443), v4.ListenUDP(53), v6.ListenUDP(443)}
	got := l.Paddock("run", "--allow", "*.example", "--allow", v4.Addr.String(), "--allow", v6.Addr.String(), "--", "python3", "-c", `import socket, sys
from socket import AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM, SOCK_RAW, IPPROTO_ICMP
v4, v6 = sys.argv[1:]
import urllib.request
print(*[urllib.request.urlopen("http://" + host).status for host in (v4, "six.example")])
for kind, to in [((AF_INET, SOCK_DGRAM), ("ok.example", 443)), ((AF_INET, SOCK_DGRAM), (v4, 443)), ((AF_INET, SOCK_DGRAM), (v4, 53)),
    ((AF_INET6, SOCK_DGRAM), (v6, 443)), ((AF_INET6, SOCK_STREAM), (v6, 80)),
    ((AF_INET, SOCK_DGRAM, IPPROTO_ICMP), (v4, 0)), ((AF_INET, SOCK_RAW, IPPROTO_ICMP), (v4, 0))]:
  try:
    s = socket.socket(*kind); s.settimeout(20); s.connect(to); s.send(b"\x08\0\xf7\xff\0\0\0\0"); s.recv(99)
    print("answered")
  except OSError as e: print("failed" if e.errno else "waited")`, v4.Addr.String(), v6.Addr.String()).OK()
	raw := "\nfailed"
	if lab.Wall() == "vm" { // root has raw sockets, and every address is the machine's own
		raw = "\nanswered"
	}
	if got != "200 200"+strings.Repeat("\nfailed", 6)+raw {
		t.Errorf("got:\n%s", got)
	}
	// What the machine sends now must be the first thing that each has heard.
	for _, sink := range sinks {
		c, err := net.Dial("udp", sink.LocalAddr().String())
		if err != nil {
			t.Fatal(err)
		}
		io.WriteString(c, "outside\n")
		c.Close()
		sink.SetReadDeadline(time.Now().Add(lab.Timeout))
		if first, err := bufio.NewReader(sink).ReadString('\n'); first != "outside\n" {
			t.Errorf("%v heard %q, %v", sink.LocalAddr(), first, err)
		}
	}
}

func TestFloodsCostTheHostBoundedMemoryAndDescriptors(t *testing.T) {
	lab.Core(t, lab.Capture)
	t.Parallel()
	lab.Need(t, "python3")
	const connectionLimit, maxMiB = 8192, 200
	l := lab.New(t)
	var served atomic.Int32
	l.Serve("ok.example", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	// An emulated machine or a pod is slow to fill the gateway's tables, so there this shows only that a burst gets through.
	scale := "10"
	if lab.Wall() == "vm" || lab.Wall() == "kubernetes" {
		scale = "1"
	}
	flood := l.Command("paddock", "run", "--allow", "ok.example", "--", "python3", "-c", rawClient+`
import resource
most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
if most < 10000: sys.exit(print("few descriptors; flooded"))
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
dns = socket.socket(type=socket.SOCK_DGRAM); dns.connect(("198.18.0.2", 53))
for batch in range(40 * int(sys.argv[1])):
  for i in range(50): dns.send(b"\0\1\1\0\0\1" + bytes(6) + b"\x3f%063d\4test\0\0\1\0\1" % (batch * 50 + i))
  addrs = [socket.inet_ntoa(dns.recv(512)[-4:]) for i in range(50)]
held = [socket.socket() for i in range(900 * int(sys.argv[1]))]
for i, s in enumerate(held): s.connect_ex((addrs[i % 50], 80))
print("flooded", flush=True)
sys.stdin.read()
for s in held: s.close()
while (s := socket.socket()).connect_ex(("ok.example", 80)) or status(s, head(b"ok.example")) != "200": pass`, scale)
	stdin, err := flood.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if flood.Start().WaitFor("flooded"); strings.Contains(flood.Output(), "few descriptors") {
		lab.Skip(t, "the limit on open files is under 10,000")
	}
	proc := fmt.Sprint("/proc/", flood.Process.Pid)
	open, err := os.ReadDir(proc + "/fd")
	var peakKiB int
	_, peak, _ := strings.Cut(l.ReadFile(proc+"/status"), "VmHWM:")
	_, _ = fmt.Sscan(peak, &peakKiB)
	if t.Logf("%d descriptors, %d MiB", len(open), peakKiB>>10); err != nil || len(open) > connectionLimit+64 || peakKiB == 0 || peakKiB>>10 > maxMiB {
		t.Error("that is too much, or unknown:", err)
	}
	stdin.Close()
	r := flood.Wait()
	if r.OK(); served.Load() != 1 || strings.Count(r.Stderr, "\n") > 25 {
		t.Errorf("%d requests were served: %v", served.Load(), r)
	}
}
