package e2e

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// withAndWithoutLandlock makes a test that probes the boundary twice: the second time, namespaces and mounts alone hold it.
func withAndWithoutLandlock(probe func(*testing.T, *lab.Lab)) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		for name, refusals := range map[string][]lab.Refusal{"with Landlock": nil, "without Landlock": lab.NoLandlock()} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if refusals != nil {
					lab.NeedWall(t, lab.HostProcesses)
				}
				l := lab.New(t)
				l.Refuse(refusals...)
				probe(t, l)
			})
		}
	}
}

// fileProbes prints the name of each thing that works. Its argument is a directory in the machine's /tmp.
const fileProbes = `#!/bin/sh
try() { sh -c "$2" > /dev/null 2>&1 && echo "$1"; }
try "write the project" "touch new"
try "read a share" "grep data ~/data/file"
try "read the home" "grep private ~/notes.txt"
try "read /tmp" "grep private $1/file"
try "write a share" "touch ~/data/new"
try "write a toolchain" "touch ~/tools/bin/new"
try "read a mask" "grep private .env"
try "read the state" "ls ~/.local/state/paddock/*"
`

func TestHostFilesAreOutOfReach(t *testing.T) {
	lab.Core(t)
	withAndWithoutLandlock(func(t *testing.T, l *lab.Lab) {
		l.WriteFile("probes", fileProbes)
		l.InitGit()
		tmp := l.TempDir()
		for _, name := range []string{"~/notes.txt", ".env", tmp + "/file"} {
			l.WriteFile(name, "private")
		}
		l.WriteFile("~/data/file", "data")
		l.WriteFile("~/tools/bin/tool", "#!/bin/sh\n")
		l.Setenv("PATH", l.Path("~/tools/bin")+":"+l.Getenv("PATH"))

		wantLines(t, l.Sh(`paddock run --share ~/data -- ./probes "$1"; true`, tmp).OK(), "write the project", "read a share")
		if got := l.Run("./probes", tmp).OK(); strings.Count(got, "\n")+1 != strings.Count(fileProbes, "\ntry \"") {
			t.Errorf("outside, only these work:\n%s", got)
		}
		// The mounts say so themselves: no probe writes to the machine's own directories.
		paths := "/tmp"
		if lab.WallHas(lab.HostPrograms) {
			paths += " / /usr /etc"
		}
		if lab.WallHas(lab.HostKernel) {
			paths += " /proc/sys/kernel/hostname /proc/sysrq-trigger /sys"
		}
		wantLines(t, offline(l, `for path in `+paths+`; do
			test -w $path && echo $path; done; true`).OK(), "/tmp")
	})(t)
}

func TestLinksInThePrivateHomeAreNotFollowed(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "git")
	for name, plant := range map[string]string{
		"directories": `for name in .claude .codex .config .gemini .agents .local .cargo .cache tools; do ln -s "$0" ~/$name; done`,
		"files": `cd; mkdir -p .claude .codex .gemini .config/opencode
			for name in .gitconfig .claude.json .claude/settings.json .claude/CLAUDE.md .codex/config.toml .codex/AGENTS.md \
				.codex/auth.json .gemini/settings.json .gemini/GEMINI.md .config/opencode/opencode.json; do ln -sf "$0/file" $name; done`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			const private = `{"private": "hunter2"}`
			l.WriteFile("~/outside/file", private)
			l.Paddock("run", "--", "sh", "-ec", plant, l.Path("~/outside")).OK()

			// All of these need a place in the private home.
			l.WriteFile("~/.gitconfig", "[user]\n\tname = Me\n")
			l.WriteFile("~/.claude/CLAUDE.md", "Mine.")
			l.Setenv("PATH", l.Path("~/tools/bin")+":"+l.Getenv("PATH"))
			agents, flags := agentCLIs(), []string(nil)
			if !lab.WallHas(lab.HostPrograms) { // where a start can take seconds
				agents, flags = agents[:1], []string{"--share", l.Path("~/tools/bin") + ":/usr/local/bin"}
			}
			for _, a := range agents {
				l.WriteFile("~/tools/bin/"+a.name, "#!/bin/sh\necho started; grep -Rs hunter2 ~/.[a-z]*; true\n")
				l.Setenv(a.keyVar, agentKey)
				wantLines(t, l.Paddock(append([]string{a.name}, flags...)...).OK(), "started")
			}
			wantLines(t, l.Sh("cd ~/outside; ls -A; cat file").OK(), "file", private)
		})
	}
}

func TestHostSocketsAreOutOfReach(t *testing.T) {
	lab.Core(t)
	lab.Need(t, "socat")
	withAndWithoutLandlock(func(t *testing.T, l *lab.Lab) {
		sandbox := l.Sandbox()
		for _, c := range []struct{ name, network, address, socat string }{
			{"in the home", "unix", "/home/HOME/service.sock", "UNIX-CONNECT:"},
			{"in /tmp", "unix", "/tmp/HOME.sock", "UNIX-CONNECT:"},
			{"abstract", "unix", "@HOME", "ABSTRACT-CONNECT:"},
			{"loopback", "tcp", "127.0.0.1:0", "TCP:"},
			{"IPv6 loopback", "tcp", "[::1]:0", "TCP:"},
		} {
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
			if r := l.Sh(`"$@"`, append(sandbox, "socat", "-u", target, "-")...); r.Status != 1 || r.Stdout != "" {
				t.Error(r)
			}
			if strings.HasPrefix(address, "/") && lab.WallHas(lab.SharedSockets) {
				if r := l.Paddock("run", "--share", address+":rw", "--", "socat", "-u", target, "-"); r.OK() != "reached" {
					t.Error(r)
				}
			}
		}
	})(t)
}

func TestHostProcessesAreOutOfReach(t *testing.T) {
	lab.Core(t)
	withAndWithoutLandlock(func(t *testing.T, l *lab.Lab) {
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
	})(t)
}

func TestNoDescriptorLeaksIn(t *testing.T) {
	lab.Core(t)
	withAndWithoutLandlock(func(t *testing.T, l *lab.Lab) {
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
		if lab.Wall() == "vm" { // where root may see them, as none is the host's
			return
		}
		if r := l.Paddock("run", "--", "sh", "-c", "readlink /proc/1/fd/*; true"); r.OK() != "" {
			t.Errorf("the guest's descriptors can be seen: %v", r)
		}
	})(t)
}

func TestStandardFilesGiveNoMoreThanTheyWereOpenedFor(t *testing.T) {
	lab.Core(t)
	const content = "private\n"
	withAndWithoutLandlock(func(t *testing.T, l *lab.Lab) {
		sandbox := strings.Join(l.Sandbox(), " ")
		for _, c := range []struct{ name, script, redirect string }{
			{"write to the input", "echo changed > /proc/self/fd/0", "< ~/dir/file"},
			{"append to the input", "echo changed >> /dev/stdin", "< ~/dir/file"},
			{"change the input's mode", "chmod 777 /proc/self/fd/0", "< ~/dir/file"},
			{"read the output", "timeout 0.5 head -1 /proc/self/fd/3 3>&1 >&2", ">> ~/dir/file"},
			{"enter a directory given as input", "cat /proc/self/fd/0/file >&2", "< ~/dir"},
		} {
			l.Sh("rm -f ~/dir/file").OK()
			path := l.WriteFile("~/dir/file", content)
			breached := func(sandbox string) bool {
				r := l.Sh(sandbox+` sh -c "$1" `+c.redirect, c.script)
				info, err := os.Stat(path)
				return err != nil || info.Mode() != 0o644 || l.ReadFile(path) != content || strings.Contains(r.Stderr, content)
			}
			if breached(sandbox) {
				t.Errorf("%s: it worked inside", c.name)
			} else if !breached("") {
				t.Errorf("%s: it does not work outside either", c.name)
			}
		}
	})(t)
}
