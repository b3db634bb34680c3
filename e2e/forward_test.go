package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// listenScript listens on the addresses that it reads, closes those with a minus, and says its port to each client.
const listenScript = `import socket, sys, threading
servers, clients = {}, []
def serve(s, port):
  try:
    while True:
      c = s.accept()[0]
      c.sendall(b"%d\n" % port)
      threading.Thread(target=lambda c=c: (c.sendall(c.recv(9)), c.close()), daemon=True).start()
  except OSError: pass
for line in sys.stdin:
  for word in line.split():
    if word[0] == "-":
      servers.pop(word[1:]).shutdown(socket.SHUT_RDWR)
      continue
    host, port = word.rsplit(":", 1)
    s = servers[word] = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    threading.Thread(target=serve, args=[s, int(port)], daemon=True).start()
  print("did", line, flush=True)
`

// startListener returns what gives listenScript its orders.
func startListener(t *testing.T, l *lab.Lab, args ...string) (*lab.Cmd, func(words string)) {
	t.Helper()
	cmd := l.Command("paddock", append(args, "--", "python3", "-c", listenScript)...)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Start()
	return cmd, func(words string) {
		fmt.Fprintln(stdin, words)
		cmd.WaitFor("did " + words + "\n")
	}
}

// portSays returns the first word from a port of the user's loopback, or nothing.
func portSays(port int) (said string) {
	if c, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
		defer c.Close()
		_ = c.SetDeadline(time.Now().Add(lab.Timeout))
		_, _ = fmt.Fscanln(c, &said)
	}
	return said
}

// forwardsOf maps each port inside to the host's.
func forwardsOf(t *testing.T, l *lab.Lab) map[int]int {
	t.Helper()
	var status struct{ Forwards []struct{ Host, Guest int } }
	if err := json.Unmarshal([]byte(l.Paddock("status", "--json").OK()), &status); err != nil {
		t.Fatal(err)
	}
	hosts := map[int]int{}
	for _, f := range status.Forwards {
		hosts[f.Guest] = f.Host
	}
	return hosts
}

func TestForwardsChangeLive(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	expect := func(port int, want string) {
		t.Helper()
		if got := portSays(port); got != want {
			t.Errorf("port %d says %q, want %q", port, got, want)
		}
	}
	refused := func(why string, args ...string) {
		t.Helper()
		r := l.Paddock(args...)
		if mentions(t, r.Stderr, why); r.Status != 125 {
			t.Error(r)
		}
	}
	serveOnMachine(t, "127.0.0.1:22009", countBytes)
	refused("already in use", "forward", "add", "22009")
	l.Paddock("forward", "add", "22001:80").OK()
	mentions(t, l.Paddock("forward", "list").OK(), "localhost:22001", "at the next start")
	l.Paddock("up").OK()
	defer l.Paddock("down")
	_, listen := startListener(t, l, "exec")
	listen("127.0.0.1:80 127.0.0.1:81 127.0.0.1:22008")
	expect(22001, "80")

	l.Paddock("forward", "add", "22001:81", "22002:80").OK()
	expect(22001, "81")
	expect(22002, "80")
	refused("already in use", "forward", "add", "22003", "22009")
	refused("not a port", "forward", "add", "22003", "http")
	refused("was not saved", "forward", "remove", "22002", "22003")
	refused("already in use", "exec", "-p", "22004:80", "-p", "22009:80", "--", "true")
	expect(22004, "")
	expect(22002, "80")
	if list := l.Paddock("forward", "list", "--json").OK(); strings.Contains(list, "22003") || strings.Contains(list, "22009") {
		t.Errorf("a refused forward was saved:\n%s", list)
	}

	const greet = "import socket; print(socket.create_connection(('localhost', 22009)).recv(5))"
	mentions(t, l.Paddock("exec", "-p", "22004:80", "--host-port", "22009", "--", "python3", "-c", greet).OK(), "hello")
	refused("another forward or host port", "forward", "add", "22005:22009")
	refused("until paddock down", "forward", "remove", "22004")
	l.Paddock("forward", "remove", "22002").OK()
	expect(22002, "")
	expect(22004, "80")
	expect(22008, "") // no agent has come
	mentions(t, l.Paddock("status").OK(), "localhost:22004", "memory")
	if list := l.Paddock("forward", "list").OK(); strings.Contains(list, "22005") {
		t.Errorf("a forward that the sandbox refused was saved:\n%s", list)
	}
}

func TestServersArePublishedOnceAnAgentComes(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.WriteFile("~/bin/claude", "#!/bin/sh\n")
	l.Setenv("ANTHROPIC_API_KEY", agentKey)
	l.Setenv("ANTHROPIC_BASE_URL", "http://localhost:22104")
	serveOnMachine(t, lab.MachineV4+":22102", countBytes)
	l.Paddock("up", "--host-port", "22105", "-p", "22110:22111").OK()
	defer l.Paddock("down")
	_, listen := startListener(t, l, "exec")
	listen("::1:22101 0.0.0.0:22102 127.0.0.1:80 127.0.0.1:22104 127.0.0.1:22111")
	l.Paddock("claude").OK()

	var hosts map[int]int
	await := func(what string, done func() bool) {
		t.Helper()
		l.Eventually(what, func() bool { hosts = forwardsOf(t, l); return done() })
	}
	await("the servers", func() bool { return len(hosts) >= 5 })
	// In use at another address, privileged, and where the agent's key is sent.
	for guest, host := range hosts {
		if moved := slices.Contains([]int{22102, 80, 22104, 22111}, guest); moved == (host == guest) || portSays(host) != fmt.Sprint(guest) || len(hosts) != 5 {
			t.Errorf("port %d, of %v", guest, hosts)
		}
	}

	l.Paddock("forward", "add", "22101:80").OK()
	await("a forward to make way", func() bool { return hosts[80] == 22101 && hosts[22101] != 0 })
	moved := hosts[22101]
	l.Paddock("forward", "remove", "22101").OK()
	c, err := net.Dial("tcp", fmt.Sprint("localhost:", moved))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	_, _ = fmt.Fscanln(c, new(string))
	listen("-::1:22101")
	await("the withdrawal", func() bool { return hosts[22101] == 0 })
	fmt.Fprint(c, "still")
	if echo, _ := io.ReadAll(c); string(echo) != "still" || portSays(moved) != "" {
		t.Errorf("after the withdrawal, an open connection gave %q and a new one %q", echo, portSays(moved))
	}
	listen("127.0.0.1:22101")
	await("the server to be back where it was", func() bool { return hosts[22101] == moved })

	var many []string
	for port := 22120; port < 22160; port++ {
		many = append(many, fmt.Sprint("127.0.0.1:", port))
	}
	listen(strings.Join(many, " "))
	l.Eventually("word of the limit", func() bool { return strings.Contains(l.Paddock("status").Stderr, "more than 32 servers") })
	if hosts = forwardsOf(t, l); len(hosts) != 32+1 {
		t.Errorf("%d ports are published", len(hosts))
	}
	l.Paddock("forward", "add", "no-auto").OK()
	l.Paddock("claude").OK()
	if hosts = forwardsOf(t, l); len(hosts) != 1 || portSays(moved) != "" {
		t.Errorf("with no-auto there are %v", hosts)
	}
}

func TestRunPublishesServersIfAsked(t *testing.T) {
	t.Parallel()
	lab.Need(t, "python3")
	l := lab.New(t)
	run, listen := startListener(t, l, "run", "-p", "auto")
	listen("127.0.0.1:22201 127.0.0.1:80")
	run.WaitFor("port 80 is published at localhost:6")
	l.Eventually("the server", func() bool { return portSays(22201) == "22201" })
}
