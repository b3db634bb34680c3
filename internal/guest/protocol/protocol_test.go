package protocol

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func pair(t testing.TB) (host, guest Conn) {
	t.Helper()
	stream, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	files, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	var conns [2]Conn
	for i := range conns {
		if conns[i], err = FromSockets(stream[i], files[i]); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			conns[i].Stream.Close()
			conns[i].Files.Close()
		})
	}
	return conns[0], conns[1]
}

// echoGuest starts commands that print their name to their pipe and their terminal, and exit with the first signal.
type echoGuest struct {
	Guest
	got chan Command
}

type echoProcess struct {
	Running
	name    string
	signals chan syscall.Signal
}

func (g echoGuest) Start(cmd Command, pipes []*os.File) (Running, error) {
	if cmd.Argv[0] == "missing" {
		return nil, msg.WithHint(fmt.Errorf("\x1b[2J: %w", ErrNotFound), "one\ntwo")
	}
	g.got <- cmd
	_, err := pipes[0].WriteString(cmd.Argv[0])
	return echoProcess{name: cmd.Argv[0], signals: make(chan syscall.Signal, 1)}, err
}

func (p echoProcess) Signal(s syscall.Signal) error { p.signals <- s; return nil }

func (p echoProcess) Follow(report func(Event)) {
	report(Event{Output: []byte(p.name)})
	report(Event{Exit: new(uint8(<-p.signals))})
}

func serveEcho(t *testing.T) (*Client, echoGuest) {
	t.Helper()
	host, conn := pair(t)
	guest := echoGuest{got: make(chan Command, 1)}
	go Serve(conn, guest) //nolint:errcheck // ends with the link
	client, err := NewClient(host)
	if err != nil {
		t.Fatal(err)
	}
	return client, guest
}

func TestHangingUpIsNoErrorInTheGuest(t *testing.T) {
	for name, before := range map[string]func(io.Reader){
		"before the greeting":  nil,
		"with bytes unread":    func(r io.Reader) { _, _ = r.Read(make([]byte, 1)) },
		"with all of it taken": func(r io.Reader) { _, _ = io.ReadFull(r, make([]byte, len(greeting(Version)))) },
	} {
		host, conn := pair(t)
		if before == nil {
			host.Stream.Close()
		} else {
			go func() { before(host.Stream); host.Stream.Close() }()
		}
		if err := Serve(conn, echoGuest{}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	host, conn := pair(t)
	_, _ = host.Stream.Write(bytes.Repeat([]byte{0xff}, 64))
	if Serve(conn, echoGuest{}) == nil {
		t.Error("noise on the link was no error")
	}
}

func TestCommandTravelsByteForByte(t *testing.T) {
	client, guest := serveEcho(t)
	read, write, _ := os.Pipe()
	defer read.Close()
	cmd := Command{Argv: []string{"caf\xe9", "é", ""}, Env: []string{"A=\xff\x01"}, Dir: "/\x80", Stdio: [3]Stream{Null, Pipe, Null}}
	process, err := client.Start(t.Context(), cmd, []*os.File{write})
	if err != nil {
		t.Fatal(err)
	}
	write.Close()
	if got := <-guest.got; !reflect.DeepEqual(got, cmd) {
		t.Errorf("the guest got %#v", got)
	}
	if piped, _ := io.ReadAll(read); string(piped) != "caf\xe9" {
		t.Errorf("the pipe gave %q", piped)
	}
	if event, err := process.Next(); err != nil || string(event.Output) != "caf\xe9" {
		t.Errorf("the first event is %+v, %v", event, err)
	}
	if err := process.Signal(t.Context(), "TERM"); err != nil {
		t.Fatal(err)
	}
	if event, err := process.Next(); err != nil || event.Exit == nil || *event.Exit != uint8(syscall.SIGTERM) {
		t.Errorf("the last event is %+v, %v", event, err)
	}
}

func TestGuestErrorsKeepTheirKindAndAreEscaped(t *testing.T) {
	client, _ := serveEcho(t)
	_, err := client.Start(t.Context(), Command{Argv: []string{"missing"}}, nil)
	if !errors.Is(err, ErrNotFound) || !strings.HasPrefix(err.Error(), `\x1b[2J`) || msg.Hint(err) != `one\ntwo` {
		t.Errorf("got %q with the hint %q", err, msg.Hint(err))
	}
}

func TestHostileRepliesEndTheLink(t *testing.T) {
	for name, c := range map[string]struct {
		frame string
		ok    bool
	}{
		"well formed": {"j\x00\x00\x00\x02{}", true},
		"oversized":   {"j\x7f\xff\xff\xff", false},
		"not JSON":    {"j\x00\x00\x00\x01{", false},
		"wrong kind":  {"o\x00\x00\x00\x02{}", false},
	} {
		t.Run(name, func(t *testing.T) {
			host, conn := pair(t)
			io.WriteString(conn.Stream, greeting(Version))
			mux.Server(conn.Stream, func(stream *mux.Stream) { io.WriteString(stream, c.frame) })
			client, _ := NewClient(host)
			if err := client.Pause(t.Context()); (err == nil) != c.ok || !c.ok && !errors.Is(err, ErrLost) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestASilentGuestDoesNotOutlastTheContext(t *testing.T) {
	host, _ := pair(t)
	client, _ := NewClient(host)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := client.Shutdown(ctx); !errors.Is(err, ErrLost) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	client, _ := serveEcho(t)
	stream, _ := client.mux.Open()
	rep, err := client.exchange(stream, request{Version: Version + 1, Op: opPause}, nil)
	if err != nil || !strings.Contains(rep.Error, "version") {
		t.Errorf("got %+v, %v", rep, err)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add([]byte("o\x00\x00\x00\x02hij\x00\x00\x00\x0a{\"exit\":3}"))
	f.Add([]byte("j\x00\x00\x00\x0c{\"modes\":{}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for r := bytes.NewReader(data); ; {
			event, err := receiveEvent(r)
			if err != nil {
				return
			}
			var again bytes.Buffer
			if err := sendEvent(&again, event); err != nil {
				t.Fatal(err)
			}
			if second, err := receiveEvent(&again); err != nil || !reflect.DeepEqual(event, second) {
				t.Fatalf("%+v came back as %+v, %v", event, second, err)
			}
		}
	})
}
