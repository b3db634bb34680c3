package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestPipesAreByteExact(t *testing.T) {
	t.Parallel()
	data := make([]byte, 8<<20)
	if _, err := rand.NewChaCha8([32]byte{}).Read(data); err != nil {
		t.Fatal(err)
	}
	// cat ends only if the end of the input arrives.
	cmd := lab.New(t).Command("paddock", "run", "--", "sh", "-c", `cat; printf 'apart\r\n\0' >&2`)
	cmd.Stdin = bytes.NewReader(data)
	if r := cmd.Run(); r.Status != 0 || r.Stdout != string(data) || r.Stderr != "apart\r\n\x00" {
		t.Errorf("status %d, %d of %d bytes, stderr %q", r.Status, len(r.Stdout), len(data), r.Stderr)
	}
}

func TestRedirectionsActAsTheyDoOutside(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, script, want string }{
		{"a reader that leaves ends the command", `(paddock run -- yes; echo $? > status) | head -1; cat status`, "y\n141"},
		{"unread input is left", `echo left | { paddock run -- true; cat; }`, "left"},
		{"unread input from a file is left", `echo left > ~/in; { paddock run -- true; cat; } < ~/in`, "left"},
		{"input from a file starts at its offset", `seq 2 > ~/in; { read line; paddock run -- cat; } < ~/in`, "2"},
		{"a full disk is a failure", `paddock run -- echo 1 > /dev/full 2> /dev/null || echo failed`, "failed"},
		{"input from a file", `seq 3 > ~/in; paddock run -- cat < ~/in`, "1\n2\n3"},
		{"output to a file", `echo 1 > ~/out; paddock run -- echo 2 >> ~/out; echo 3 >> ~/out; cat ~/out`, "1\n2\n3"},
		{"joined streams keep their order", `paddock run -- sh -c 'echo 1; echo 2 >&2; echo 3' > ~/out 2>&1; cat ~/out`, "1\n2\n3"},
		{"a pipe by its name in /dev", `echo 1 | paddock run -- sh -c 'cat /dev/stdin > /dev/stdout' | cat`, "1"},
		{"a file by its name in /dev", `echo 1 > ~/in; paddock run -- sh -c 'cat /dev/stdin > /dev/stdout' < ~/in > ~/out; cat ~/out`, "1"},
		{"closed input", `paddock run -- echo 1 <&-`, "1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if r := lab.New(t).Sh(c.script); r.OK() != c.want || r.Stderr != "" {
				t.Errorf("want %q: %v", c.want, r)
			}
		})
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	for name, signal := range map[string]syscall.Signal{
		"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "HUP": syscall.SIGHUP, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1,
	} {
		cmd := l.Command("paddock", "run", "--", "sh", "-c", "trap 'exit 7' "+name+"; sleep 600 & echo ready; wait").Start()
		cmd.WaitFor("ready")
		cmd.Signal(signal)
		if r := cmd.Wait(); r.Status != 7 {
			t.Errorf("SIG%s: %v", name, r)
		}
	}
}

func TestNothingOutlivesRun(t *testing.T) {
	t.Parallel()
	lab.Need(t, "setsid")
	for _, ending := range []string{"exit", "SIGTERM", "SIGKILL"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.WriteFile("daemon", "#!/bin/sh\ntrap '' HUP INT TERM; echo ready; exec sleep 600\n")
			cmd := l.Command("paddock", "run", "--", "sh", "-c", "setsid -f ./daemon; read line")
			stdin, err := cmd.StdinPipe()
			if err != nil {
				t.Fatal(err)
			}
			cmd.Start().WaitFor("ready")
			inside := lab.Descendants(cmd.Process.Pid)
			if len(inside) < 3 {
				t.Fatalf("want the guest, the shell and the daemon, found %v", inside)
			}
			switch ending {
			case "exit":
				stdin.Close()
			case "SIGTERM":
				cmd.Signal(syscall.SIGTERM)
			case "SIGKILL":
				cmd.Signal(syscall.SIGKILL)
			}
			cmd.Wait()
			l.Eventually("the sandbox to end", func() bool {
				return !slices.ContainsFunc(inside, func(pid int) bool { return lab.State(pid) != "" })
			})
			l.Paddock("run", "--", "true").OK()
		})
	}
}

func TestOrphansInsideAreReaped(t *testing.T) {
	t.Parallel()
	lab.New(t).Paddock("run", "--", "sh", "-c", `pid=$(true & echo $!); while test -e /proc/$pid; do sleep 0.01; done`).OK()
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	t.Parallel()
	lab.Need(t, "socat")
	for _, c := range []struct{ name, network, address, socat string }{
		{"in the home", "unix", "/home/HOME/service.sock", "UNIX-CONNECT:"},
		{"in /tmp", "unix", "/tmp/HOME.sock", "UNIX-CONNECT:"},
		{"abstract", "unix", "@HOME", "ABSTRACT-CONNECT:"},
		{"loopback", "tcp", "127.0.0.1:0", "TCP:"},
		{"IPv6 loopback", "tcp", "[::1]:0", "TCP:"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			var listener net.Listener
			l.AsUser(func() (err error) {
				listener, err = net.Listen(c.network, strings.Replace(c.address, "HOME", strings.TrimPrefix(l.Home, "/home/"), 1))
				return err
			})
			defer listener.Close()
			go func() {
				for {
					conn, err := listener.Accept()
					if err != nil {
						return
					}
					fmt.Fprint(conn, "reached")
					conn.Close()
				}
			}()
			address := listener.Addr().String()
			target := c.socat + strings.TrimPrefix(address, "@")

			if r := l.Run("socat", "-u", target, "-"); r.OK() != "reached" {
				t.Fatal(r)
			}
			if r := l.Paddock("run", "--", "socat", "-u", target, "-"); r.Status != 1 || r.Stdout != "" {
				t.Error(r)
			}
			if strings.HasPrefix(address, "/") {
				if r := l.Paddock("run", "--share", address+":rw", "--", "socat", "-u", target, "-"); r.OK() != "reached" {
					t.Error(r)
				}
			}
		})
	}
}

func TestHostProcessesAreOutOfReach(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	outside := l.Command("sleep", "601").Start()
	l.WriteFile("look", "#!/bin/sh\ngrep -lxz '60[1]' /proc/[0-9]*/cmdline | wc -l\n")
	if r := l.Run("./look"); r.OK() == "0" {
		t.Fatal(r)
	}
	if r := l.Paddock("run", "--", "./look"); r.OK() != "0" {
		t.Error(r)
	}
	// Inside, the number is nobody's, or that of one of the sandbox's own. A process dies of the first fatal signal it gets.
	l.Paddock("run", "--", "sh", "-c", "kill -KILL "+strconv.Itoa(outside.Process.Pid))
	outside.Signal(syscall.SIGTERM)
	if r := outside.Wait(); r.Status != -int(syscall.SIGTERM) {
		t.Error(r)
	}
}

func TestNoDescriptorLeaksIn(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("~/private", "")
	list := func(sandbox string) string {
		return strings.Join(strings.Fields(l.Sh(sandbox+` sh -c 'ls /proc/$$/fd; true' 3< ~/private 4< ~ 9>> ~/private`).OK()), " ")
	}
	if got := list(""); got != "0 1 2 3 4 9" {
		t.Fatalf("outside: %s", got)
	}
	if got := list("paddock run --"); got != "0 1 2" {
		t.Errorf("inside: %s", got)
	}
	if r := l.Paddock("run", "--", "sh", "-c", "readlink /proc/1/fd/*; true"); r.OK() != "" {
		t.Errorf("the guest's descriptors can be seen: %v", r)
	}
}

func TestStandardFilesGiveNoMoreThanTheyWereOpenedFor(t *testing.T) {
	t.Parallel()
	const content = "private\n"
	for _, c := range []struct{ name, script, redirect string }{
		{"write to the input", "echo changed > /proc/self/fd/0", "< ~/dir/file"},
		{"append to the input", "echo changed >> /dev/stdin", "< ~/dir/file"},
		{"change the input's mode", "chmod 777 /proc/self/fd/0", "< ~/dir/file"},
		{"read the output", "timeout 0.5 head -1 /proc/self/fd/3 3>&1 >&2", ">> ~/dir/file"},
		{"enter a directory given as input", "cat /proc/self/fd/0/file >&2", "< ~/dir"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			path := l.WriteFile("~/dir/file", content)
			breached := func(sandbox string) bool {
				r := l.Sh(sandbox+` sh -c "$1" `+c.redirect, c.script)
				info, err := os.Stat(path)
				return err != nil || info.Mode() != 0o644 || l.ReadFile(path) != content || strings.Contains(r.Stderr, content)
			}
			if breached("paddock run --") {
				t.Error("it worked inside")
			} else if !breached("") {
				t.Error("it does not work outside either")
			}
		})
	}
}
