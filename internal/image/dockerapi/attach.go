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

// These are the kinds of frame in a container's output.
const (
	stdoutFrame = 1
	stderrFrame = 2
	// An errorFrame comes from the engine itself.
	errorFrame = 3
)

// An Attachment reads a container's standard output, and writes to its standard input.
type Attachment struct {
	net.Conn
	output frameReader
}

// Attach connects to a container that has no terminal. While the Attachment is read, the container's standard error is
// copied to stderr.
func (c *Client) Attach(ctx context.Context, name string, stderr io.Writer) (*Attachment, error) {
	req, err := c.prepare(ctx, request{
		method: http.MethodPost, path: "/containers/" + name + "/attach",
		// Podman looks for its detach keys even without a terminal, unless they are set to nothing. Docker does not.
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
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	from := bufio.NewReaderSize(conn, 64<<10)
	if err := c.upgrade(req, conn, from); err != nil {
		conn.Close()
		return nil, err
	}
	return &Attachment{conn, frameReader{from: from, stderr: stderr}}, nil
}

// upgrade sends a request that turns the connection into a raw stream, and reads the response's header.
func (c *Client) upgrade(r *http.Request, to io.Writer, from *bufio.Reader) error {
	if err := r.Write(to); err != nil {
		return err
	}
	response, err := http.ReadResponse(from, r) //nolint:bodyclose // the body is the connection
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusSwitchingProtocols && response.StatusCode != http.StatusOK {
		return c.errorFromResponse(response)
	}
	return nil
}

func (a *Attachment) Read(p []byte) (int, error) { return a.output.Read(p) }

// CloseWrite closes the container's standard input.
func (a *Attachment) CloseWrite() error {
	if conn, ok := a.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// A frameReader returns the standard output from a multiplexed stream, in which each frame starts with a header that
// gives its kind and length.
type frameReader struct {
	from      io.Reader
	stderr    io.Writer
	remaining int64 // This much of the current standard output frame is unread.
}

func (f *frameReader) Read(p []byte) (int, error) {
	for f.remaining == 0 {
		var header [8]byte
		if _, err := io.ReadFull(f.from, header[:]); err != nil {
			return 0, err
		}
		size := int64(binary.BigEndian.Uint32(header[4:]))
		switch header[0] {
		case stdoutFrame:
			f.remaining = size
		case stderrFrame, errorFrame:
			if _, err := io.CopyN(f.stderr, f.from, size); err != nil {
				return 0, err
			}
		default:
			return 0, fmt.Errorf("the engine sent a frame of the unknown kind %d", header[0])
		}
	}
	n, err := f.from.Read(p[:min(int64(len(p)), f.remaining)])
	f.remaining -= int64(n)
	return n, err
}
