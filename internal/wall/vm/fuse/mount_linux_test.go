package fuse

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

const shellName = "guest-shell"

// The guest of these tests is this kernel, and a shell in namespaces of its own that has mounted the shares.
func TestMain(m *testing.M) {
	Main()
	if os.Args[0] == shellName {
		err := mountAt(os.Args[1], os.NewFile(3, "port"))
		if err == nil {
			err = syscall.Exec("/bin/bash", []string{"bash"}, os.Environ())
		}
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

type guest struct {
	*testing.T
	*Server
	host   string // the first share, on the host
	inside string // and in the guest
	mounts []layout.Mount
	port   *net.UnixConn
	in     io.Writer
	out    *bufio.Reader
	served sync.WaitGroup
}

// newGuest shares a directory that the script has filled.
func newGuest(t *testing.T, script string, covers ...layout.Cover) *guest {
	t.Parallel()
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		lab.Skip(t, "/dev/fuse: "+err.Error())
	}
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	g := &guest{T: t, host: dir + "/host", inside: dir + "/guest/0"}
	onHost(t, dir, "mkdir host; cd host; "+script)
	g.mounts = []layout.Mount{{Kind: layout.Bind, Source: g.host, Target: "/share", Writable: true, Covers: covers}}

	near, other := socketPair(t)
	g.port = near
	far, err := other.File()
	must(t, err)
	defer far.Close()
	shell := exec.Cmd{Path: "/proc/self/exe", Args: []string{shellName, dir + "/guest"}, Env: environ(), ExtraFiles: []*os.File{far}}
	shell.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	g.in, err = shell.StdinPipe()
	must(t, err)
	out, err := shell.StdoutPipe()
	must(t, err)
	g.out = bufio.NewReader(out)
	if err := shell.Start(); err != nil {
		lab.Skip(t, "no user namespace: "+err.Error())
	}
	t.Cleanup(func() {
		g.Close()
		_ = shell.Process.Kill()
		_ = shell.Wait()
	})
	g.serve(nil)
	g.want("exec 2>&1; cd "+g.inside, "")
	return g
}

// serve starts a server on a descriptor of its own, so that the stream outlives it as a machine's port does.
func (g *guest) serve(state []byte) {
	g.Server = New(Options{})
	_, err := g.Share(g.mounts)
	must(g, err)
	if state != nil {
		must(g, g.Load(state))
	}
	file, err := g.port.File()
	must(g, err)
	defer file.Close()
	conn, err := net.FileConn(file)
	must(g, err)
	server := g.Server
	g.served.Go(func() { _ = server.Serve(conn) })
}

// run returns what a script prints in the guest's shell, which keeps its descriptors from one to the next.
func (g *guest) run(script string) string {
	g.Helper()
	fmt.Fprintf(g.in, "{ %s\n} </dev/null; printf '\\1'\n", script)
	out, err := g.out.ReadString(1)
	if err != nil {
		g.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.Join(strings.Fields(strings.TrimSuffix(out, "\x01")), " ")
}

func (g *guest) want(script, want string) {
	g.Helper()
	if got := g.run(script); got != want {
		g.Errorf("%s\n got: %s\nwant: %s", script, got, want)
	}
}

func (g *guest) refuses(script, why string) {
	g.Helper()
	if got := g.run(script); !strings.Contains(got, why) {
		g.Errorf("%s\n got: %s\nwant: %s", script, got, why)
	}
}

// change runs a script on the host, and waits for the guest to hear of it.
func (g *guest) change(script string) {
	g.Helper()
	onHost(g, g.host, script)
	must(g, g.Sync(g.Context()))
}

func (g *guest) wantOnHost(script, want string) {
	g.Helper()
	if got := strings.Join(strings.Fields(onHost(g, g.host, script)), " "); got != want {
		g.Errorf("on the host: %s\n got: %s\nwant: %s", script, got, want)
	}
}

func need(t *testing.T, tool string) {
	if _, err := exec.LookPath(tool); err != nil {
		lab.Skip(t, tool+" is not installed")
	}
}

func TestEverydayWork(t *testing.T) {
	g := newGuest(t, "head -c 3000000 /dev/urandom >big")
	g.want("mkdir -p a/b; echo one >a/b/f; echo two >>a/b/f; mv a c; cat c/b/f; ls -A . c", "one two .: big c c: b")
	g.want("cp big copy; cmp big copy; truncate -s 3 copy; stat -c %s copy; fallocate -l 9 copy; sync copy .; stat -c %s copy", "3 9")
	g.want("ln -s c/b/f soft; ln c/b/f hard; echo three >>hard; cat soft; stat -c %h hard; rm hard; cat c/b/f | wc -l", "one two three 2 3")
	g.want("echo old >f; exec 5<f; echo new >g; mv g f; cat - f <&5", "old new")
	g.want("exec 6>>big 7<big; rm big; echo end >&6; tail -c4 <&7", "end")
	g.want("exec 6>gone 7<gone; rm gone; echo still >&6; cat <&7", "still")
	g.want("touch -d @1234567890.5 f; chown 0:0 f; chmod 640 f; stat -c '%.1Y %a %u' f; test -x f || echo no", "1234567890.5 640 0 no")
	g.want("(umask 0; mkdir open; touch open/f); stat -c %a open open/f; rmdir open", "777 666 rmdir: failed to remove 'open': Directory not empty")
	g.want("mkfifo pipe; echo through >pipe & cat pipe; wait", "through")
	g.want("cp /bin/echo program; ./program inside", "inside")
	g.wantOnHost("./program outside; cat f; stat -c '%.1Y %u' f", fmt.Sprint("outside new 1234567890.5 ", os.Getuid()))
	g.want("exec 8>script; echo '#!/bin/echo' >&8; chmod 444 script", "")
	g.change(":") // the relay passes that mode on late
	g.change("chmod +x script")
	g.wantOnHost("./script; rm script", "./script")
	g.change(":")
	g.want("echo more >&8; stat -Lc %s /dev/fd/8", "17")
	g.want("flock f flock -n f echo twice || echo locked", "locked")
	g.want("mkdir many; (cd many; touch {1..700}); ls many | sort -u | wc -l; rm -r many; ls many", "700 ls: cannot access 'many': No such file or directory")
}

func TestMappingsLocksAndSockets(t *testing.T) {
	need(t, "python3")
	g := newGuest(t, "printf .... >mapped")
	g.want(`python3 -c '
import mmap, os, socket, sqlite3
with open("mapped", "r+b") as f, mmap.mmap(f.fileno(), 0) as m: m[1:3] = b"ok"
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("socket"); server.listen(); client.connect("socket"); client.send(b"hello")
print(server.accept()[0].recv(5).decode())
a, b = sqlite3.connect("db"), sqlite3.connect("db", timeout=0)
a.executescript("pragma journal_mode=wal; create table t(n); insert into t values(7); begin immediate")
print(b.execute("select n from t").fetchone()[0])
try: b.execute("begin immediate")
except sqlite3.OperationalError as e: print(e)
os.mkdir("d")
for i in range(500): open(f"d/{i}", "w").close()
print(len([os.unlink(e.path) for e in os.scandir("d")]), os.listdir("d"))'`, "hello 7 database is locked 500 []")
	g.wantOnHost("cat mapped", ".ok.")
}

func TestGitWorksInARepositoryInAShare(t *testing.T) {
	need(t, "git")
	g := newGuest(t, "git init -qb main; mkdir src; echo 1 >src/a; git add .; git commit -qm one",
		layout.Cover{Path: ".git/config", Guard: layout.Mask}, layout.Cover{Path: ".git/hooks", Guard: layout.Mask})
	g.want("git switch -qc topic; git mv src lib; echo 2 >>lib/a; git commit -qam two; git gc -q; git fsck; git status -s", "")
	g.change("git switch -q main; echo 3 >b; git add b; git commit -qm three; git gc -q; echo 4 >c")
	g.want("git status -sb; git rebase -q main topic; git log --format=%s; ls", "## main ?? c two three one b c lib")
	g.wantOnHost("git fsck --no-dangling; git status -sb", "## topic ?? c")
}

func TestHostChangesShow(t *testing.T) {
	g := newGuest(t, "mkdir -p d/e; echo 1 >d/e/f; echo a >same; ln -s a link; echo kept >open; : >log")
	const look = "cat d/e/f same new 2>/dev/null; readlink link; ls d d/e; stat -c %a same d"
	g.want("chmod 644 same; chmod 755 d; exec 5<open 6>>log; read -n1 <&5; "+look, "1 a a d: e d/e: f 644 755")
	g.change("echo 2 >t; mv t d/e/f; echo b >same; echo n >new; rm link open; ln -s b link; touch d/g; chmod 600 same; chmod 700 d")
	g.want(look+"; cat <&5", "2 b n b d: e g d/e: f 600 700 ept")
	g.want("cd d/e", "")
	g.change("mv d moved; mv log log.1; echo host >>log.1")
	g.want("echo guest >&6; echo 3 >f; cd "+g.inside+"; ls; cat log.1", "link log.1 moved new same host guest")
	g.wantOnHost("cat moved/e/f", "3")
	g.change("rm -r moved; echo file >moved")
	g.want("cat moved", "file")
}

func TestLostEventsAreMadeUpFor(t *testing.T) {
	g := newGuest(t, "mkdir d; echo 1 >d/f; touch a b")
	g.want("cat d/f d/g 2>/dev/null; ls d", "1 f")
	func() {
		defer g.lock()()
		onHost(t, g.host, `exec 3>a 4>b; for ((i = $(</proc/sys/fs/inotify/max_queued_events); i > 0; i -= 2)); do echo >&3; echo >&4; done
			echo 22 >d/f; echo 3 >d/g`)
	}()
	g.change(":")
	g.want("cat d/f d/g; ls d", "22 3 f g")
}

func TestGuardsAsProgramsSeeThem(t *testing.T) {
	g := newGuest(t, "mkdir -p a/paddock workspace; echo c >a/token; echo secret | tee .netrc workspace/k >/dev/null",
		layout.Cover{Path: "a/token", Guard: layout.Mask}, layout.Cover{Path: "a/paddock", Guard: layout.Mask},
		layout.Cover{Path: ".netrc", Guard: layout.Mask}, layout.Cover{Path: "workspace", Guard: layout.Mask})
	g.want("cat a/token .netrc; ls workspace; stat -c %s .netrc; touch a/free; test -w a/token || echo no", "0 no")
	for _, script := range []string{"echo x >a/token", "echo x >>a/token", "touch a/paddock/h", "rm .netrc", "mv a/free a/token", "mkdir workspace/d"} {
		g.refuses(script, "Read-only file system")
	}
	g.refuses("mv a b", "busy")

	g.change("echo new | tee t u >/dev/null; mv t .netrc; mv u a/token")
	g.want("cat .netrc a/token", "")
	g.refuses("echo x >>a/token", "Read-only file system")
}

func TestAnotherServerCarriesOn(t *testing.T) {
	g := newGuest(t, "mkdir d; echo 1 >d/f; echo 1 >changed; echo secret >late; mkdir many; touch many/{1..200}")
	g.want("cd d; exec 5>>f 6>gone 7<gone; rm gone; echo before >&6; cat ../{changed,late,new} 2>/dev/null", "1 secret")
	g.want("(until test -e stop; do ls -l ../many >/dev/null && echo >busy || echo failed; done) &", "")
	_, err := g.Save(t.Context())
	must(t, err)
	g.Continue()
	g.want("echo 2 >&5", "")

	state, err := g.Save(t.Context())
	must(t, err)
	g.Close()
	g.served.Wait()
	onHost(t, g.host, "echo 22 >changed; echo new >new")
	g.mounts[0].Covers = []layout.Cover{{Path: "late", Guard: layout.Mask}}
	g.serve(state)
	g.change(":")
	g.want("touch stop; wait; echo 3 >&5; echo after >&6; cat - ../{changed,late,new} <&7", "before after 22 new")
	g.change("echo 4 >>d/f")
	g.want("cat f", "1 2 3 4")
}

// The relay answers much of this by itself.
func TestUnpacking(t *testing.T) {
	const describe = `find t -type f -printf '%p %m %s %T@\n' | sort; cat t/*/* | cksum`
	g := newGuest(t, `mkdir -p t/{a,b}; for i in {1..9}; do seq ${i}000 >t/a/$i; : >t/b/$i; chmod 6$((i % 8))4 t/?/$i; touch -d @$i t/?/$i; done
		tar cf t.tar t; { `+describe+`; } >wanted; rm -r t`)
	want := g.run("cat wanted")
	g.want("tar xf t.tar; "+describe, want)
	g.want("tar xf t.tar", "")
	g.change(":")
	g.wantOnHost(describe, want)

	g.want("mkdir new; touch new/Name; test -e new/late || echo absent", "absent")
	g.change("echo here >new/late")
	g.want("cat new/late; mkdir other; mv new/late other; ln other/late new/linked; cat other/late new/linked", "here here here")
}
