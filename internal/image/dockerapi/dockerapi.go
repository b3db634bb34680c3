// Package dockerapi is a client for the parts of the Docker Engine API that paddock uses. Podman serves the same API,
// and "engine" means either program. Start reading at [Connect].
//
// An engine passes on text from registries, images and builds, so its responses have a size limit and its text is
// escaped.
package dockerapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// This package speaks the API versions from 1.minAPIMinor to 1.maxAPIMinor. The oldest is that of Docker 20.10 and
	// Podman 4.
	minAPIMinor, maxAPIMinor = 41, 51
	// pingTimeout is long enough for a socket-activated engine to start.
	pingTimeout  = 20 * time.Second
	maxResponse  = 16 << 20
	maxErrorText = 4 << 10

	startPodman = "your own Podman's socket (systemctl --user start podman.socket)"
)

// Callers can test for these errors with errors.Is.
var (
	// ErrNoEngine matches every error from Connect.
	ErrNoEngine = errors.New("no container engine")
	ErrNotFound = errors.New("the engine does not have it")
	// ErrNoSource reports that the Source of a Mount does not exist.
	ErrNoSource = errors.New("the engine's machine has no such path")
	// ErrRefused matches every error that the engine itself reports, as opposed to a failure to reach it.
	ErrRefused = errors.New("the engine refuses")
)

// A Client talks to one engine.
type Client struct {
	// Address is the engine's address, in the format of DOCKER_HOST.
	Address string
	Podman  bool

	route     route
	transport *http.Transport
	// prefix starts the path of every request, and names the negotiated API version, such as "/v1.41".
	prefix string
}

// Connect finds the user's engine, and negotiates an API version with it. The caller must close the Client.
func Connect(ctx context.Context, h host.Host) (*Client, error) {
	c, err := connectFirst(ctx, h)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	return c, nil
}

// connectFirst connects to the first endpoint that works. If none does, it returns the error of the first one that the
// user chose or whose socket exists.
func connectFirst(ctx context.Context, h host.Host) (*Client, error) {
	candidates, err := endpoints(h)
	if err != nil {
		return nil, err
	}
	var first error
	for _, e := range candidates {
		c, err := e.connect(ctx, h)
		if err == nil {
			return c, nil
		}
		if e.origin != "" || e.hasSocket() {
			first = cmp.Or(first, err)
		}
	}
	return nil, cmp.Or(first, msg.WithHint(errors.New("neither Docker nor Podman is running"),
		"start Docker, or "+startPodman+", or set DOCKER_HOST"))
}

// connect pings the endpoint, and checks that the engine there is usable.
func (e endpoint) connect(ctx context.Context, h host.Host) (*Client, error) {
	via, err := e.route(h)
	if err != nil {
		return nil, err
	}
	client := &Client{Address: e.url, route: via}
	client.transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return via.dial(ctx) },
		DisableCompression: true,
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	where := msg.Escape(e.url)
	if e.origin != "" {
		where += " (from " + e.origin + ")"
	}
	response, err := client.send(ctx, request{method: http.MethodGet, path: "/_ping"})
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		return nil, msg.WithHint(fmt.Errorf("none answers at %s: %w", where, err), e.unreachableHint(via, err))
	}
	drainAndClose(response)
	version := response.Header.Get("Api-Version")
	minor, _ := strconv.Atoi(strings.TrimPrefix(version, "1."))
	if minor < minAPIMinor || response.Header.Get("Ostype") == "windows" {
		client.Close()
		return nil, msg.WithHint(fmt.Errorf("%s does not run Linux containers with API 1.%d or later: it has %q", where, minAPIMinor, msg.Clip(version)),
			"use Docker 20.10 or Podman 4, or a later one")
	}
	client.prefix = fmt.Sprintf("/v1.%d", min(minor, maxAPIMinor))
	client.Podman = response.Header.Get("Libpod-Api-Version") != ""
	return client, nil
}

// unreachableHint says what to do when a ping over r has failed with err.
func (e endpoint) unreachableHint(r route, err error) string {
	switch {
	case r.ssh != nil:
		return "check that ssh gets there with no question asked, and that docker version works there"
	case strings.HasSuffix(e.url, "/podman.sock"):
		return "start " + startPodman + ", and use that one"
	case errors.Is(err, fs.ErrPermission):
		return "use a rootless engine, or join the socket's group, which is as good as being root"
	}
	return "start Docker or Podman there, or set DOCKER_HOST to one that is running"
}

func (r route) dial(ctx context.Context) (net.Conn, error) {
	if r.ssh != nil {
		return r.ssh.dial()
	}
	if r.tls != nil {
		return (&tls.Dialer{Config: r.tls}).DialContext(ctx, r.network, r.address)
	}
	return new(net.Dialer).DialContext(ctx, r.network, r.address)
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Name returns "Docker" or "Podman".
func (c *Client) Name() string {
	if c.Podman {
		return "Podman"
	}
	return "Docker"
}
