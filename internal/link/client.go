package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// ErrLost reports that the guest is gone, or no longer speaks the protocol.
var ErrLost = errors.New("lost the link to the sandbox")

// Client is the host's end of a link. It is safe for concurrent use.
// A request whose context ends closes the link, as the guest's state is then unknown.
type Client struct {
	mux   *yamux.Session
	files *net.UnixConn
	// moving is held through a request that moves descriptors, which carry no tag of their own.
	moving sync.Mutex
}

// NewClient takes over conn.
func NewClient(conn Conn) (*Client, error) {
	mux, err := yamux.Client(conn.Stream, muxConfig())
	return &Client{mux: mux, files: conn.Files}, err
}

// Close ends the link, upon which the guest ends the sandbox.
func (c *Client) Close() error {
	return errors.Join(c.mux.Close(), c.files.Close())
}

// Network is where a sandbox's traffic arrives.
type Network struct {
	// Captured accepts every outbound TCP connection. Its local address is where it was going.
	Captured net.Listener
	DNS      net.PacketConn
}

// Setup builds the sandbox. It must be the first request.
func (c *Client) Setup(ctx context.Context, setup Setup) (Network, error) {
	stream, files, err := c.open(ctx, request{Op: opSetup, Setup: setup}, nil)
	if err != nil {
		return Network{}, err
	}
	defer stream.Close()
	defer closeFiles(files)
	if len(files) != 2 {
		return Network{}, lost(errors.New("no sockets came with the set-up"))
	}
	captured, err := net.FileListener(files[0])
	if err != nil {
		return Network{}, lost(err)
	}
	dns, err := net.FilePacketConn(files[1])
	if err != nil {
		captured.Close()
		return Network{}, lost(err)
	}
	return Network{captured, dns}, nil
}

// Start runs a command. pipes holds one file for each Pipe in its Stdio, and stays the caller's to close.
func (c *Client) Start(ctx context.Context, cmd Command, pipes []*os.File) (*Process, error) {
	stream, files, err := c.open(ctx, request{Op: opStart, Command: cmd}, pipes)
	if err != nil {
		return nil, err
	}
	closeFiles(files)
	return &Process{c, stream}, nil
}

// Pause stops every process inside.
func (c *Client) Pause(ctx context.Context) error { return c.call(ctx, request{Op: opPause}) }

// Resume continues what Pause stopped, and any command that reported itself Stopped.
func (c *Client) Resume(ctx context.Context) error { return c.call(ctx, request{Op: opResume}) }

// Shutdown kills every process inside, and returns when they are gone.
func (c *Client) Shutdown(ctx context.Context) error { return c.call(ctx, request{Op: opShutdown}) }

func (c *Client) call(ctx context.Context, req request) error {
	stream, files, err := c.open(ctx, req, nil)
	if err != nil {
		return err
	}
	closeFiles(files)
	stream.Close()
	return nil
}

// open makes a request, and on success returns its stream and the descriptors of the reply.
func (c *Client) open(ctx context.Context, req request, files []*os.File) (*yamux.Stream, []*os.File, error) {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	movesFiles := req.Op == opSetup || req.Op == opStart
	if movesFiles {
		c.moving.Lock()
		defer c.moving.Unlock()
	}
	stream, err := c.mux.OpenStream()
	if err != nil {
		return nil, nil, lost(err)
	}
	req.Version, req.Files = Version, len(files)
	rep, err := c.exchange(stream, req, files)
	if err == nil && rep.Error != "" {
		stream.Close()
		return nil, nil, rep.err()
	}
	if files = nil; err == nil && movesFiles {
		files, err = receiveFiles(c.files, rep.Files)
	}
	if err != nil {
		c.Close()
		return nil, nil, lost(err)
	}
	return stream, files, nil
}

func (c *Client) exchange(stream *yamux.Stream, req request, files []*os.File) (reply, error) {
	if err := sendFiles(c.files, files); err != nil {
		return reply{}, err
	}
	if err := send(stream, req.recode(widen)); err != nil {
		return reply{}, err
	}
	return receive[reply](stream, MaxOutput)
}

func lost(cause error) error {
	return fmt.Errorf("%w: %s", ErrLost, text.Escape(cause.Error()))
}

type guestError struct {
	text string
	kind error
}

func (e guestError) Error() string { return e.text }
func (e guestError) Unwrap() error { return e.kind }

func (r reply) err() error {
	return hint.With(guestError{text.Escape(r.Error), failures()[r.Kind]}, text.Escape(r.Hint))
}

// Process is a command that runs inside.
type Process struct {
	client *Client
	stream *yamux.Stream
}

// Next waits for the next event.
func (p *Process) Next() (Event, error) {
	event, err := receiveEvent(p.stream)
	if err != nil {
		return Event{}, lost(err)
	}
	return event, nil
}

// Write types into the process's terminal.
func (p *Process) Write(keys []byte) (int, error) { return p.stream.Write(keys) }

// Signal sends a signal. Those that a terminal sends go to the whole foreground job.
func (p *Process) Signal(ctx context.Context, signal Signal) error {
	return p.client.call(ctx, request{Op: opSignal, Process: p.stream.StreamID(), Signal: signal})
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(ctx context.Context, size Size) error {
	return p.client.call(ctx, request{Op: opResize, Process: p.stream.StreamID(), Size: size})
}

// Close releases the process's stream. It does not end the process.
func (p *Process) Close() error { return p.stream.Close() }
