package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// ErrLost reports that the guest is gone, or no longer speaks the protocol.
var ErrLost = errors.New("lost the link to the sandbox")

// Client is the host's end of a link. It is safe for concurrent use.
// A request whose context ends closes the link, as the guest's state is then unknown.
type Client struct {
	mux   *mux.Session
	files *net.UnixConn // nil on a plain stream
	// moving is held through a request that moves descriptors, which carry no tag of their own.
	moving sync.Mutex
}

// NewClient takes over conn.
func NewClient(conn Conn) (*Client, error) {
	if conn.Stream == nil {
		return nil, errors.New("a link needs a stream")
	}
	return &Client{mux: mux.Client(&greeted{ReadWriteCloser: conn.Stream}), files: conn.Files}, nil
}

// Close ends the link, upon which the guest ends the sandbox.
func (c *Client) Close() error {
	if c.mux.Close(); c.files == nil {
		return nil
	}
	return c.files.Close()
}

// Network is where a sandbox's traffic arrives.
type Network struct {
	// TCP accepts every outbound connection, whose local address is where it was going.
	// Where traffic is Uncaptured, it listens at ProxyAddr instead.
	TCP net.Listener
	DNS net.PacketConn
	Abilities
}

// Setup builds the sandbox. It must be the first request. Each of groups is the cgroup.procs
// of a control group that every command joins, and stays the caller's to close.
func (c *Client) Setup(ctx context.Context, setup Setup, groups []*os.File) (Network, error) {
	if c.files == nil {
		return c.setupPlain(ctx, setup, groups)
	}
	a, err := c.open(ctx, request{Op: opSetup, Setup: setup}, groups, 2)
	if err != nil {
		return Network{}, err
	}
	defer a.close()
	network := Network{Abilities: a.abilities(setup)}
	if network.TCP, err = net.FileListener(a.files[0]); err != nil {
		return Network{}, c.lost(err)
	}
	if network.DNS, err = net.FilePacketConn(a.files[1]); err != nil {
		network.TCP.Close()
		return Network{}, c.lost(err)
	}
	return network, nil
}

func (c *Client) setupPlain(ctx context.Context, setup Setup, groups []*os.File) (Network, error) {
	if len(groups) > 0 {
		return Network{}, errors.New("this link cannot carry control groups")
	}
	dns, err := c.mux.Attach()
	if err != nil {
		return Network{}, c.lost(err)
	}
	a, err := c.open(ctx, request{Op: opSetup, Setup: setup, Streams: [3]uint32{dns.ID()}}, nil, 0)
	if err != nil {
		dns.Close()
		return Network{}, err
	}
	return Network{
		TCP: c.listener(a.stream, Address{"tcp", ResolverAddr}, captureAcceptors), DNS: &packets{Stream: dns, closed: make(chan struct{})}, Abilities: a.abilities(setup),
	}, nil
}

// Start runs a command. pipes holds one file for each Pipe in its Stdio, and stays the caller's to close.
func (c *Client) Start(ctx context.Context, cmd Command, pipes []*os.File) (*Process, error) {
	p := &Process{client: c, hurried: make(chan struct{})}
	var a answer
	var err error
	if c.files == nil {
		p.piping, err = c.attachPipes(cmd.Stdio, pipes)
		pipes = nil
	}
	if err == nil {
		a, err = c.open(ctx, request{Op: opStart, Command: cmd, Streams: p.piping.streams}, pipes, 0)
	}
	if err == nil && p.piping.input != nil {
		err = p.piping.input.start()
	}
	if err != nil {
		p.piping.abandon()
		return nil, err
	}
	p.stream = a.stream
	return p, nil
}

// Listen listens inside. The sandbox has the socket's address until the listener is closed.
func (c *Client) Listen(ctx context.Context, address Address) (net.Listener, error) {
	a, err := c.open(ctx, request{Op: opListen, Address: address}, nil, 1)
	if err != nil {
		return nil, err
	}
	if c.files == nil {
		return c.listener(a.stream, address, otherAcceptors), nil
	}
	defer a.close()
	return net.FileListener(a.files[0])
}

// Dial connects to a port inside, whichever of the sandbox's own addresses its server is bound to.
func (c *Client) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	a, err := c.open(ctx, request{Op: opDial, Port: port}, nil, 1)
	if err != nil {
		return nil, err
	}
	if c.files == nil {
		return a.conn(), nil
	}
	defer a.close()
	return net.FileConn(a.files[0])
}

// Refresh has every loan forget what it has cached of its two layers, after the host has changed either.
// A file or directory that a process holds open, or has for its working directory, stays as it was.
func (c *Client) Refresh(ctx context.Context) error { return c.call(ctx, request{Op: opRefresh}) }

// CopyUp has the loan with that Path make dir, which is relative to it, in its upper layer, with its parents. The host should ask
// for this before it puts a whiteout there. If it made the directory itself, then a process that is in it would not get the
// whiteout, and one that watches it would leave it stale for all.
func (c *Client) CopyUp(ctx context.Context, loan, dir string) error {
	return c.call(ctx, request{Op: opCopyUp, Loan: loan, Dir: dir})
}

// Copies returns a stream to the guest's replica.Server for dir. The first call must come before Setup.
func (c *Client) Copies(ctx context.Context, dir string) (io.ReadWriteCloser, error) {
	a, err := c.open(ctx, request{Op: opCopies, Dir: dir}, nil, 0)
	if err != nil {
		return nil, err
	}
	return a.stream, nil
}

// Hold has the guest keep a copy of a descriptor until it ends, out of every command's reach. The last
// close of some descriptors takes the kernel many milliseconds, and nobody waits for the guest's end.
// On a plain stream it does nothing.
func (c *Client) Hold(ctx context.Context, file *os.File) error {
	if c.files == nil {
		return nil
	}
	a, err := c.open(ctx, request{Op: opHold}, []*os.File{file}, 0)
	if err == nil {
		a.close()
	}
	return err
}

// Pause stops every process inside.
func (c *Client) Pause(ctx context.Context) error { return c.call(ctx, request{Op: opPause}) }

// Resume continues what Pause stopped, and any command that reported itself Stopped.
func (c *Client) Resume(ctx context.Context) error { return c.call(ctx, request{Op: opResume}) }

// Shutdown kills every process inside, and returns when they are gone.
func (c *Client) Shutdown(ctx context.Context) error { return c.call(ctx, request{Op: opShutdown}) }

// Terminate is Shutdown, after SIGTERM and up to grace for the processes to end by themselves.
func (c *Client) Terminate(ctx context.Context, grace time.Duration) error {
	return c.call(ctx, request{Op: opShutdown, Grace: grace})
}

// Done is closed when the link ends.
func (c *Client) Done() <-chan struct{} { return c.mux.Done() }

func (c *Client) call(ctx context.Context, req request) error {
	a, err := c.open(ctx, req, nil, 0)
	if err == nil {
		a.close()
	}
	return err
}

// An answer is a reply that is no error, with its stream and its descriptors.
type answer struct {
	reply
	stream *mux.Stream
	files  []*os.File
}

func (a answer) abilities(setup Setup) Abilities {
	abilities := a.Abilities
	abilities.Uncaptured = msg.Escape(abilities.Uncaptured)
	abilities.Unlent = nil
	for i, path := range setup.LoanPaths() {
		if slices.Contains(a.Unlent, i) {
			abilities.Unlent = append(abilities.Unlent, path)
		}
	}
	return abilities
}

func (a answer) close() {
	a.stream.Close()
	CloseFiles(a.files)
}

// open makes a request that sends files, and whose answer brings as many as want says.
func (c *Client) open(ctx context.Context, req request, files []*os.File, want int) (a answer, err error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if c.files == nil {
		want = 0
	}
	if len(files)+want > 0 {
		c.moving.Lock()
		defer c.moving.Unlock()
	}
	if a.stream, err = c.mux.Open(); err != nil {
		return answer{}, c.lost(err)
	}
	req.Version, req.Files = Version, len(files)
	a.reply, err = c.exchange(a.stream, req, files)
	if err == nil && a.Error != "" {
		a.close()
		return answer{}, a.err()
	}
	if err == nil {
		a.files, err = ReceiveFiles(c.files, want)
	}
	if err != nil {
		defer c.Close()
		return answer{}, c.lost(err)
	}
	return a, nil
}

func (c *Client) exchange(stream *mux.Stream, req request, files []*os.File) (reply, error) {
	if err := SendFiles(c.files, files); err != nil {
		return reply{}, err
	}
	if err := send(stream, req.recode(widen)); err != nil {
		return reply{}, err
	}
	return receive[reply](stream, MaxOutput)
}

// lost prefers the session's own reason to what a stream made of it.
func (c *Client) lost(cause error) error {
	if err := c.mux.Err(); errors.Is(err, ErrMismatch) {
		return err
	} else if err != nil {
		cause = err
	}
	return fmt.Errorf("%w: %s", ErrLost, msg.Escape(cause.Error()))
}

type guestError struct {
	text string
	kind error
}

func (e guestError) Error() string { return e.text }
func (e guestError) Unwrap() error { return e.kind }

func (r reply) err() error {
	return msg.WithHint(guestError{msg.Escape(r.Error), failures()[r.Kind]}, msg.Escape(r.Hint))
}
