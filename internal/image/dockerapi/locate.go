package dockerapi

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Locate returns the Address that Connect would have. An engine that the user has chosen is not asked.
func Locate(ctx context.Context, h host.Host) (string, error) {
	candidates, err := endpoints(h)
	if err != nil {
		return "", err
	}
	if candidates[0].origin != "" {
		return candidates[0].url, nil
	}
	c, err := find(ctx, h)
	if err != nil {
		return "", err
	}
	defer c.Close()
	return c.Address, nil
}

// IsRemote reports whether an address names another machine. One that does not may still lead to a VM, or through a tunnel.
func IsRemote(address string) bool {
	scheme, rest := splitAddress(address)
	u, err := url.Parse("tcp://" + rest)
	if scheme != "tcp" || err != nil {
		return scheme == "ssh"
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	return u.Hostname() != "localhost" && !ip.IsLoopback()
}

func splitAddress(address string) (scheme, rest string) {
	scheme, rest, ok := strings.Cut(address, "://")
	if !ok {
		return "tcp", address
	}
	return scheme, rest
}

// ConnectTo is Connect for the Address of an earlier Client, whichever engine the user has chosen since.
// Only one on TCP must still be the chosen one, as the choice says which certificates it needs.
func ConnectTo(ctx context.Context, h host.Host, address string) (*Client, error) {
	candidates, _ := endpoints(h) // without them the address may still do
	e := endpoint{url: address}
	scheme, _ := splitAddress(address)
	if i := slices.IndexFunc(candidates, func(e endpoint) bool { return e.url == address }); i >= 0 {
		e = candidates[i]
	} else if scheme == "tcp" {
		return nil, msg.WithHint(fmt.Errorf("%w: DOCKER_HOST is no longer %s", ErrNoEngine, msg.Escape(address)), "set it to that again")
	}
	c, err := e.connect(ctx, h)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	return c, nil
}

// Environ returns the environment in which another process of the same user can ConnectTo this engine.
func (c *Client) Environ(h host.Host) []string {
	if c.route.ssh != nil {
		return c.route.ssh.environ
	}
	return slices.DeleteFunc(append(slices.Clone(h.Environ), "HOME="+h.Home), func(entry string) bool { return !chooses(entry) })
}
