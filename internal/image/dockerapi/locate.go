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

// Locate returns the Address that a Client from Connect would have. If the user has chosen an engine, Locate does not
// contact it.
func Locate(ctx context.Context, h host.Host) (string, error) {
	candidates, err := endpoints(h)
	if err != nil {
		return "", err
	}
	if candidates[0].origin != "" {
		return candidates[0].url, nil
	}
	c, err := connectFirst(ctx, h)
	if err != nil {
		return "", err
	}
	defer c.Close()
	return c.Address, nil
}

// IsRemote reports whether an address names another machine. A local address may still lead to a virtual machine, or
// through a tunnel.
func IsRemote(address string) bool {
	scheme, rest := splitAddress(address)
	u, err := url.Parse("tcp://" + rest)
	if scheme != "tcp" || err != nil {
		return scheme == "ssh"
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // A host name gives the zero address, which is not loopback.
	return u.Hostname() != "localhost" && !ip.IsLoopback()
}

// splitAddress splits an engine's address at "://". The default scheme is tcp.
func splitAddress(address string) (scheme, rest string) {
	scheme, rest, ok := strings.Cut(address, "://")
	if !ok {
		return "tcp", address
	}
	return scheme, rest
}

// ConnectTo connects to the Address of an earlier Client, even if the user has chosen another engine since. A TCP
// address must still be the chosen one, because that choice also says which certificates to use.
func ConnectTo(ctx context.Context, h host.Host, address string) (*Client, error) {
	candidates, _ := endpoints(h) // The address may work even if the configuration is unreadable.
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

// Environ returns an environment in which another process of the same user can call ConnectTo for this engine.
func (c *Client) Environ(h host.Host) []string {
	if c.route.ssh != nil {
		return c.route.ssh.environ
	}
	return slices.DeleteFunc(append(slices.Clone(h.Environ), "HOME="+h.Home), func(entry string) bool { return !affectsEndpoint(entry) })
}
