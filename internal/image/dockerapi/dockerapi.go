// Package dockerapi is a client for as much of the Docker Engine API as paddock uses. Podman serves it too.
// Start at [Connect].
//
// An engine passes on what registries, images and builds say, so its answers are bounded and its text is escaped.
package dockerapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// The versions of the API, after "1.", that this package speaks. The oldest is that of Docker 20.10 and Podman 4.
	oldest, newest = 41, 51
	// greetingPatience allows for an engine that its socket has to start first.
	greetingPatience = 20 * time.Second
	maxAnswer        = 16 << 20
	maxComplaint     = 4 << 10

	startPodman = "your own Podman's socket (systemctl --user start podman.socket)"
)

// The failures that callers tell apart.
var (
	// ErrNoEngine marks every error of Connect.
	ErrNoEngine = errors.New("no container engine")
	ErrNotFound = errors.New("the engine does not have it")
	// ErrNoSource is for a Mount.
	ErrNoSource = errors.New("the engine's machine has no such path")
	// ErrRefused marks whatever the engine itself says, as against a failure to reach it.
	ErrRefused = errors.New("the engine refuses")
)

// A Client talks to one engine.
type Client struct {
	// Address is where, as DOCKER_HOST would have it.
	Address string
	Podman  bool

	route     route
	transport *http.Transport
	prefix    string
}

// Connect finds the user's engine and agrees on a version with it. The caller must close the Client.
func Connect(ctx context.Context, h host.Host) (*Client, error) {
	c, err := find(ctx, h)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	return c, nil
}

func find(ctx context.Context, h host.Host) (*Client, error) {
	candidates, err := endpoints(h)
	if err != nil {
		return nil, err
	}
	var first error
	for _, e := range candidates {
		c, err := e.connect(ctx, h)
		if err == nil {
			return c, nil
		} else if e.origin != "" || e.hasSocket() {
			first = cmp.Or(first, err)
		}
	}
	return nil, cmp.Or(first, msg.WithHint(errors.New("neither Docker nor Podman is running"),
		"start Docker, or "+startPodman+", or set DOCKER_HOST"))
}

func (e endpoint) connect(ctx context.Context, h host.Host) (*Client, error) {
	r, err := e.route(h)
	if err != nil {
		return nil, err
	}
	c := &Client{Address: e.url, route: r}
	c.transport = &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return r.dial(ctx) },
		DisableCompression: true,
	}
	ctx, cancel := context.WithTimeout(ctx, greetingPatience)
	defer cancel()
	place := msg.Escape(e.url)
	if e.origin != "" {
		place += " (from " + e.origin + ")"
	}
	answer, err := c.send(ctx, request{method: http.MethodGet, path: "/_ping"})
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err
		}
		next := "start Docker or Podman there, or set DOCKER_HOST to one that is running"
		if r.ssh != nil {
			next = "check that ssh gets there with no question asked, and that docker version works there"
		} else if strings.HasSuffix(e.url, "/podman.sock") {
			next = "start " + startPodman + ", and use that one"
		} else if errors.Is(err, fs.ErrPermission) {
			next = "use a rootless engine, or join the socket's group, which is as good as being root"
		}
		return nil, msg.WithHint(fmt.Errorf("none answers at %s: %w", place, err), next)
	}
	finish(answer)
	version := answer.Header.Get("Api-Version")
	minor, _ := strconv.Atoi(strings.TrimPrefix(version, "1."))
	if minor < oldest || answer.Header.Get("Ostype") == "windows" {
		c.Close()
		return nil, msg.WithHint(fmt.Errorf("%s does not run Linux containers with API 1.%d or later: it has %q", place, oldest, msg.Clip(version)),
			"use Docker 20.10 or Podman 4, or a later one")
	}
	c.prefix, c.Podman = fmt.Sprintf("/v1.%d", min(minor, newest)), answer.Header.Get("Libpod-Api-Version") != ""
	return c, nil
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

// Close lets go of the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Name is "Docker" or "Podman".
func (c *Client) Name() string {
	if c.Podman {
		return "Podman"
	}
	return "Docker"
}

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         io.Reader
}

func post[T any](path string, query url.Values, body T) (request, error) {
	content, err := json.Marshal(body)
	return request{http.MethodPost, path, query, http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(content)}, err
}

func (c *Client) prepare(ctx context.Context, r request) (*http.Request, error) {
	u := url.URL{Scheme: "http", Host: "engine", Path: c.prefix + r.path, RawQuery: r.query.Encode()}
	prepared, err := http.NewRequestWithContext(ctx, r.method, u.String(), r.body)
	if err == nil && r.header != nil {
		prepared.Header = r.header
	}
	return prepared, err
}

// send follows no redirect, and turns every answer but a success into an error.
func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	prepared, err := c.prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	answer, err := c.transport.RoundTrip(prepared)
	if err != nil {
		return nil, err
	}
	if answer.StatusCode >= http.StatusMultipleChoices {
		defer answer.Body.Close()
		return nil, c.complaint(answer)
	}
	return answer, nil
}

// finish reads an answer to its end, so that its connection serves again.
func finish(answer *http.Response) {
	_, _ = io.Copy(io.Discard, io.LimitReader(answer.Body, maxAnswer))
	answer.Body.Close()
}

func (c *Client) do(ctx context.Context, r request) error {
	answer, err := c.send(ctx, r)
	if err == nil {
		finish(answer)
	}
	return err
}

func ask[T any](ctx context.Context, c *Client, r request) (value T, err error) {
	answer, err := c.send(ctx, r)
	if err != nil {
		return value, err
	}
	defer finish(answer)
	if err := json.NewDecoder(io.LimitReader(answer.Body, maxAnswer)).Decode(&value); err != nil {
		return value, fmt.Errorf("reading %s's answer: %w", c.Name(), err)
	}
	return value, nil
}

// A refusal is an engine's own word on why not.
type refusal struct {
	message string
	status  int
}

func (r refusal) Error() string { return r.message }

func (r refusal) Is(target error) bool {
	if target == ErrNoSource {
		// There is no status for it. These are the words of Docker, of Docker Desktop and of Podman.
		return slices.ContainsFunc([]string{`invalid mount config for type "bind"`, "Mounts denied", "statfs "}, func(words string) bool { return strings.Contains(r.message, words) })
	}
	return target == ErrRefused || target == ErrNotFound && r.status == http.StatusNotFound
}

func (c *Client) complaint(answer *http.Response) error {
	content, _ := io.ReadAll(io.LimitReader(answer.Body, maxComplaint))
	var said struct{ Message string }
	if json.Unmarshal(content, &said) != nil {
		said.Message = string(content)
	}
	return c.refuse(cmp.Or(said.Message, answer.Status), answer.StatusCode)
}

func (c *Client) refuse(message string, status int) error {
	message = strings.Join(strings.Fields(message[:min(len(message), maxComplaint)]), " ")
	return refusal{c.Name() + " says: " + msg.Escape(message), status}
}
