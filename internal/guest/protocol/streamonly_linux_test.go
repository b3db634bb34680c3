package protocol

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// openGuest is a guest with no wall: its sockets are on this machine's loopback.
type openGuest struct {
	Guest
	tcp *net.TCPListener
	udp *net.UDPConn
}

func (g openGuest) Setup(Setup, []*os.File) ([]*os.File, Abilities, error) {
	return []*os.File{must(g.tcp.File()), must(g.udp.File())}, Abilities{}, nil
}

func (openGuest) Listen(a Address) (*os.File, error) {
	l, err := net.Listen(a.Network, a.Address)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.(*net.UnixListener).File()
}

func (g openGuest) Dial(port uint16) (*os.File, error) {
	c := must(net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)}))
	defer c.Close()
	return c.File()
}

type shellProcess struct {
	Running
	cmd *exec.Cmd
}

func (openGuest) Start(c Command, pipes []*os.File) (Running, error) {
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = pipes[0], pipes[1], pipes[2]
	return shellProcess{cmd: cmd}, cmd.Start()
}

func (p shellProcess) Signal(s syscall.Signal) error { return p.cmd.Process.Signal(s) }

func (p shellProcess) Follow(report func(Event)) {
	_ = p.cmd.Wait()
	status := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	report(Event{Exit: new(uint8(max(status.ExitStatus(), int(status.Signal()))))})
}

func servePlain(t testing.TB) (*Client, Network, openGuest) {
	host, conn := pair(t)
	loopback := net.IPv4(127, 0, 0, 1)
	guest := openGuest{tcp: must(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback})), udp: must(net.ListenUDP("udp", &net.UDPAddr{IP: loopback}))}
	go Serve(Conn{Stream: conn.Stream}, guest) //nolint:errcheck // ends with the link
	client := must(NewClient(Conn{Stream: host.Stream}))
	network := must(client.Setup(t.Context(), Setup{}, nil))
	t.Cleanup(func() {
		for _, c := range []io.Closer{client, network.TCP, network.DNS, guest.tcp, guest.udp} {
			c.Close()
		}
	})
	return client, network, guest
}

type tcpLike interface {
	streamSocket
	SetLinger(int) error
}

func TestEndsAndResetsCarryBothWays(t *testing.T) {
	client, network, guest := servePlain(t)
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	defer server.Close()
	captured := func() (inside, outside net.Conn) {
		inside, outside = must(net.Dial("tcp", guest.tcp.Addr().String())), must(network.TCP.Accept())
		if outside.LocalAddr().String() != guest.tcp.Addr().String() {
			t.Errorf("it was going to %v", outside.LocalAddr())
		}
		return inside, outside
	}
	for name, connect := range map[string]func() (a, b net.Conn){
		"from inside":  captured,
		"from outside": func() (a, b net.Conn) { b, a = captured(); return a, b },
		"dialled": func() (a, b net.Conn) {
			return must(client.Dial(t.Context(), server.Addr().(*net.TCPAddr).AddrPort().Port())), must(server.Accept())
		},
	} {
		a, b := connect()
		io.WriteString(a, "question")
		_ = a.(tcpLike).CloseWrite()
		b.Write(append(must(io.ReadAll(b)), " answered"...))
		b.Close()
		if got, err := io.ReadAll(a); string(got) != "question answered" || err != nil {
			t.Errorf("%s: after a half-close came %q, %v", name, got, err)
		}
		for {
			if _, err := a.Write(make([]byte, 1<<16)); err != nil {
				break
			}
		}
		a.Close()

		a, b = connect()
		_ = a.(tcpLike).SetLinger(0)
		a.Close()
		if _, err := io.ReadAll(b); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%s: a reset came as %v", name, err)
		}
		b.Close()
	}
}

func TestDatagramsFindTheirWayBack(t *testing.T) {
	_, network, guest := servePlain(t)
	inside := must(net.Dial("udp", guest.udp.LocalAddr().String()))
	defer inside.Close()
	io.WriteString(inside, "query")
	buf := make([]byte, 100)
	n, from, _ := network.DNS.ReadFrom(buf)
	_, _ = network.DNS.WriteTo(bytes.ToUpper(buf[:n]), from)
	if got := buf[:must(inside.Read(buf))]; string(got) != "QUERY" {
		t.Errorf("got %q", got)
	}
}

func TestAClosedListenerFreesItsAddressAtOnce(t *testing.T) {
	client, _, guest := servePlain(t)
	address := Address{"unix", "@paddock-test-" + guest.tcp.Addr().String()}
	for range 50 {
		l := must(client.Listen(t.Context(), address))
		if _, err := client.Listen(t.Context(), address); err == nil {
			t.Fatal("the address was given twice")
		}
		inside, outside := must(net.Dial("unix", address.Address)), must(l.Accept())
		l.Close()
		io.WriteString(outside, "still here")
		outside.Close()
		if got, _ := io.ReadAll(inside); string(got) != "still here" {
			t.Fatalf("got %q", got)
		}
		inside.Close()
	}
}

// shell has the host's ends of a script's pipes.
type shell struct {
	*Process
	stdin, unread, stdout, stderr *os.File
}

func startShell(t testing.TB, client *Client, script, input string, merged bool) shell {
	var sh shell
	var out, errs *os.File
	sh.unread, sh.stdin, _ = os.Pipe()
	sh.stdout, out, _ = os.Pipe()
	sh.stderr, errs, _ = os.Pipe()
	t.Cleanup(func() { CloseFiles([]*os.File{sh.unread, sh.stdin, sh.stdout, sh.stderr}) })
	defer CloseFiles([]*os.File{out, errs})
	if merged {
		errs = out
	}
	io.WriteString(sh.stdin, input)
	cmd := Command{Argv: []string{"sh", "-c", script}, Stdio: [3]Stream{Pipe, Pipe, Pipe}}
	sh.Process = must(client.Start(t.Context(), cmd, []*os.File{sh.unread, out, errs}))
	return sh
}

func (sh shell) wait() int { return int(*must(sh.Next()).Exit) }

// held returns what is in a pipe now.
func held(pipe *os.File) string {
	buf, n := make([]byte, 1<<16), 0
	_ = withFD(pipe, func(fd int) error { n, _ = peek(fd, buf); return nil })
	return string(buf[:n])
}

func TestPipesAreExactAndApart(t *testing.T) {
	client, _, _ := servePlain(t)
	expected := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(expected)
	sh := startShell(t, client, "cat; echo done >&2", "", false)
	go func() {
		sh.stdin.Write(expected)
		sh.stdin.Close()
	}()
	if got, _ := io.ReadAll(sh.stdout); !bytes.Equal(got, expected) || sh.wait() != 0 || held(sh.stderr) != "done\n" {
		t.Errorf("%d bytes came back, and %q", len(got), held(sh.stderr))
	}
}

func TestExitDeliversOutputAndLeavesUnreadInput(t *testing.T) {
	client, _, _ := servePlain(t)
	for script, expected := range map[string]struct{ stdout, unread string }{
		"echo 1; echo 2 >&2; echo 3; echo 4 >&2": {"1\n2\n3\n4\n", "one\ntwo\n"},
		"sleep 5 & echo left":                    {"left\n", "one\ntwo\n"},
		"read -r line; echo $line":               {"one\n", "two\n"},
		"head -c 8":                              {"one\ntwo\n", ""},
		"head -c 60000 /dev/zero":                {string(make([]byte, 60000)), "one\ntwo\n"},
	} {
		sh := startShell(t, client, script, "one\ntwo\n", true)
		if status := sh.wait(); status != 0 || held(sh.stdout) != expected.stdout || held(sh.unread) != expected.unread {
			t.Errorf("%s: status %d, output %.20q, input left %q", script, status, held(sh.stdout), held(sh.unread))
		}
	}
}

func TestAReaderThatGoesOrStalls(t *testing.T) {
	client, _, _ := servePlain(t)
	stalled, gone := startShell(t, client, "exec yes", "", false), startShell(t, client, "exec yes", "", false)
	_, _ = stalled.stdout.Read(make([]byte, 1))
	io.CopyN(io.Discard, gone.stdout, 8<<20)
	if gone.stdout.Close(); gone.wait() != int(syscall.SIGPIPE) {
		t.Error("the command did not die of its broken pipe")
	}
	if err := stalled.Signal(t.Context(), Kill); err != nil || stalled.wait() != int(syscall.SIGKILL) {
		t.Error("the command was not killed")
	}
}

func TestWhatIsNoGuestOfThisVersionIsNamed(t *testing.T) {
	for said, expected := range map[string]string{
		greeting(Version + 70):            "version 7",
		"\x1b[1mWelcome to this machine!": `\x1b[1mWelcome`,
	} {
		host, conn := pair(t)
		io.WriteString(conn.Stream, said)
		err := must(NewClient(Conn{Stream: host.Stream})).Pause(t.Context())
		if !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), expected) || msg.Hint(err) == "" {
			t.Errorf("got %v", err)
		}
	}
}

// FuzzHostileGuest answers every request with the input, and puts it on every other stream too.
func FuzzHostileGuest(f *testing.F) {
	encode := func(bodies ...string) []byte {
		var b bytes.Buffer
		for _, body := range bodies {
			_ = writeFrame(&b, body[0], []byte(body[1:]))
		}
		return b.Bytes()
	}
	f.Add(encode(`j{"ends":{"local":"[fe80::1%\u001b]:80"}}`, "ohello", `j{"exit":1,"piped":[0,18446744073709551615,3]}`), []byte{})
	f.Add(encode(`j{}`, `j{"exit":0}`), encode("d0123456789abcdef53query", "d"))
	f.Add(encode(`j{"error":"\u001b","kind":"not_found"}`), []byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, answer, aside []byte) {
		host, conn := pair(t)
		io.WriteString(conn.Stream, greeting(Version))
		defer mux.Server(conn.Stream, func(stream *mux.Stream) {
			defer stream.Close()
			req, _ := receive[request](stream, maxRequest)
			stream.Write(answer)
			for _, id := range req.Streams {
				if other := stream.Sibling(id); other != nil {
					other.Write(aside)
					other.Close()
				}
			}
		}).Close()
		client := must(NewClient(Conn{Stream: host.Stream}))
		defer client.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		network, err := client.Setup(ctx, Setup{}, nil)
		if err != nil {
			if strings.ContainsAny(err.Error()+msg.Hint(err), "\x1b\n") || ctx.Err() != nil {
				t.Errorf("got %q", err)
			}
			return
		}
		defer network.TCP.Close()
		c := must(network.TCP.Accept())
		if io.Copy(io.Discard, c); strings.Trim(c.LocalAddr().String(), "0123456789abcdef.:[]") != "" {
			t.Errorf("the address is %q", c.LocalAddr())
		}
		defer network.DNS.Close()
		go func() {
			for err := error(nil); err == nil; {
				_, _, err = network.DNS.ReadFrom(make([]byte, 10))
			}
		}()
		sh := startShell(t, client, "", "input", false)
		go io.Copy(io.Discard, sh.stdout)
		go io.Copy(io.Discard, sh.stderr)
		for err == nil {
			_, err = sh.Next()
		}
	})
}

func BenchmarkPlainDownload(b *testing.B) {
	_, network, guest := servePlain(b)
	inside, outside := must(net.Dial("tcp", guest.tcp.Addr().String())), must(network.TCP.Accept())
	defer inside.Close()
	go copyStream(io.Discard, inside) //nolint:errcheck // ends with the link
	buf := make([]byte, 64<<10)
	b.SetBytes(int64(len(buf)))
	for b.Loop() {
		must(outside.Write(buf))
	}
}

// The resolver answers some queries from goroutines of their own, which must not pile up.
func TestAnswersThatTheGuestDoesNotReadAreDropped(t *testing.T) {
	ours, theirs := net.Pipe()
	guest, host := mux.Server(theirs, func(*mux.Stream) {}), mux.Client(ours)
	defer guest.Close()
	defer host.Close()
	stream := must(host.Open())
	p := &remotePacketConn{Stream: stream, closed: make(chan struct{})}
	const extra = 100
	returned := make(chan struct{}, maxUnsent+extra)
	for range cap(returned) {
		go func() {
			_, _ = p.WriteTo(make([]byte, MaxOutput), &net.UDPAddr{}) // more than a window
			returned <- struct{}{}
		}()
	}
	for range extra {
		<-returned
	}
	if len(returned) > 0 {
		t.Error("an answer was dropped while there was room to wait")
	}
	p.Close()
	for range maxUnsent {
		<-returned
	}
}
