package dockerapi

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// The kinds of frame in a container's output.
const (
	stdoutFrame = 1
	stderrFrame = 2
	// errorFrame is from the engine itself.
	errorFrame = 3
)

// An Attachment reads a container's standard output, and writes to its input.
type Attachment struct {
	net.Conn
	output frames
}

// Attach connects to a container that has no terminal. Read passes what it meets of the container's error output to stderr.
func (c *Client) Attach(ctx context.Context, name string, stderr io.Writer) (*Attachment, error) {
	r, err := c.prepare(ctx, request{
		method: http.MethodPost, path: "/containers/" + name + "/attach",
		// Podman looks for its detach keys even with no terminal, unless it is given none. Docker does not.
		query:  url.Values{"stream": {"1"}, "stdin": {"1"}, "stdout": {"1"}, "stderr": {"1"}, "detachKeys": {""}},
		header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}},
	})
	if err != nil {
		return nil, err
	}
	conn, err := c.route.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	from := bufio.NewReaderSize(conn, 64<<10)
	if err := c.upgrade(r, conn, from); err != nil {
		conn.Close()
		return nil, err
	}
	return &Attachment{conn, frames{from: from, stderr: stderr}}, nil
}

func (c *Client) upgrade(r *http.Request, to io.Writer, from *bufio.Reader) error {
	if err := r.Write(to); err != nil {
		return err
	}
	answer, err := http.ReadResponse(from, r) //nolint:bodyclose // the body is the connection
	if err != nil {
		return err
	}
	if answer.StatusCode != http.StatusSwitchingProtocols && answer.StatusCode != http.StatusOK {
		return c.complaint(answer)
	}
	return nil
}

func (a *Attachment) Read(p []byte) (int, error) { return a.output.Read(p) }

// CloseWrite ends the container's input.
func (a *Attachment) CloseWrite() error {
	if conn, ok := a.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// frames reads an output in which each piece follows a header of its kind and its length.
type frames struct {
	from   io.Reader
	stderr io.Writer
	left   int64 // of this piece of the standard output
}

func (f *frames) Read(p []byte) (int, error) {
	for f.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(f.from, header[:]); err != nil {
			return 0, err
		}
		switch size := int64(binary.BigEndian.Uint32(header[4:])); header[0] {
		case stdoutFrame:
			f.left = size
		case stderrFrame, errorFrame:
			if _, err := io.CopyN(f.stderr, f.from, size); err != nil {
				return 0, err
			}
		default:
			return 0, fmt.Errorf("the engine sent a frame of the unknown kind %d", header[0])
		}
	}
	n, err := f.from.Read(p[:min(int64(len(p)), f.left)])
	f.left -= int64(n)
	return n, err
}
