package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// countBytes greets, and then says how much it heard.
func countBytes(c *net.TCPConn) {
	io.WriteString(c, "hello ")
	n, _ := io.Copy(io.Discard, c)
	fmt.Fprint(c, n)
}

// serveOnMachine serves a port of the user's machine. Callers use ports below those that the kernel hands out.
func serveOnMachine(t *testing.T, address string, serve func(*net.TCPConn)) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				serve(c.(*net.TCPConn))
			}()
		}
	}()
}

func TestHostPortOpensThatPortAlone(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	for _, address := range []string{"127.0.0.1:21001", "127.0.0.1:21002", "[::1]:21003"} {
		serveOnMachine(t, address, countBytes)
	}
	var lastWords atomic.Int64
	serveOnMachine(t, "127.0.0.1:21005", func(c *net.TCPConn) {
		n, _ := io.Copy(io.Discard, c)
		lastWords.Store(n)
	})
	const talk = `import socket
for port in 21001, 21002, 21003, 21004:
  for host in "127.0.0.1", "::1":
    try:
      s = socket.create_connection((host, port))
      greeting = s.recv(6)
      s.sendall(bytes(1000000))
      s.shutdown(socket.SHUT_WR)
      print(port, (greeting + s.makefile("rb").read()).decode())
    except OSError as e: print(port, type(e).__name__)
socket.create_connection(("localhost", 21005)).sendall(bytes(3000000))`
	got := l.Paddock("run", "--no-network", "--host-port", "21001", "--host-port", "21003", "--host-port", "21004", "--host-port", "21005",
		"--", "python3", "-c", talk).OK()
	var want string
	for _, line := range []string{"21001 hello 1000000", "21002 ConnectionRefusedError", "21003 hello 1000000", "21004 ConnectionResetError"} {
		want += strings.Repeat(line+"\n", 2)
	}
	if got+"\n" != want {
		t.Errorf("got:\n%s", got)
	}
	l.Eventually("what was sent just before the end", func() bool { return lastWords.Load() == 3000000 })
}

func TestPublishedPortIsOnLoopbackAlone(t *testing.T) {
	lab.Case(t)
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	const serve = `import socket, sys, threading
def serve(s):
  while True:
    with s.accept()[0] as c:
      c.sendall(b"hello ")
      c.sendall(b"%d" % len(c.makefile("rb").read()))
for host, port in ("127.0.0.1", int(sys.argv[1] + "0")), ("::1", int(sys.argv[1] + "1")), ("0.0.0.0", 21012):
  s = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
  threading.Thread(target=serve, args=[s], daemon=True).start()
print("listening", flush=True)
sys.stdin.read()`
	low := map[bool]string{true: "8", false: "808"}[lab.WallHas(lab.Capture)] // the low ports take the same power as capture
	server := l.Command("paddock", "run", "-p", "21010:"+low+"0", "-p", "21011:"+low+"1", "-p", "21012", "-p", "21013", "--", "python3", "-c", serve, low)
	stdin, err := server.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	server.Start().WaitFor("listening")
	talk := func(host, port string) string {
		c, err := net.Dial("tcp", net.JoinHostPort(host, port))
		if err != nil {
			return err.Error()
		}
		defer c.Close()
		c.Write(make([]byte, 1000000))
		_ = c.(*net.TCPConn).CloseWrite()
		reply, _ := io.ReadAll(c)
		return string(reply)
	}
	for _, port := range []string{"21010", "21011", "21012"} {
		for host, want := range map[string]string{"127.0.0.1": "hello 1000000", "::1": "hello 1000000", lab.MachineV4: "refused", lab.MachineV6: "refused"} {
			mentions(t, talk(host, port), want)
		}
	}
	if got := talk("127.0.0.1", "21013"); strings.Contains(got, "hello") {
		t.Errorf("a port with no server said %q", got)
	}
	serveOnMachine(t, "[::1]:21014", countBytes)
	for _, taken := range []string{"21010", "21014"} {
		r := l.Paddock("run", "-p", taken+":80", "--", "touch", "ran")
		if mentions(t, r.Stderr, taken, "already in use", "-p PORT:80"); r.Status != 125 || l.Exists("ran") {
			t.Error(r)
		}
	}
	stdin.Close()
	server.Wait().OK()
	mentions(t, talk("127.0.0.1", "21010"), "refused")
}
