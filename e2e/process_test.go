package e2e

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestPipesAreByteExact(t *testing.T) {
	lab.Core(t)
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
	lab.Case(t)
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
	lab.Case(t, lab.HostProcesses)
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
	lab.Case(t)
	t.Parallel()
	lab.New(t).Paddock("run", "--", "sh", "-c", `pid=$(true & echo $!); while test -e /proc/$pid; do sleep 0.01; done`).OK()
}
