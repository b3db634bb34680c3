package capture

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

const (
	// capturePort is one that no program inside is likely to want.
	capturePort = 1
	dnsPort     = 53
	backlog     = 4096
)

// Sockets are the two ends at which traffic arrives.
type Sockets struct {
	TCP, DNS *os.File
	// Uncaptured, if set, says why the kernel diverts nothing. TCP then listens at link.ProxyAddr.
	Uncaptured error
}

// Start sets up the calling process's network namespace.
func Start() (Sockets, error) {
	self, resolver := netip.MustParseAddr(protocol.GuestAddr), netip.MustParseAddr(protocol.ResolverAddr)
	if err := routeLocally(self); err != nil {
		return Sockets{}, fmt.Errorf("setting up the sandbox's loopback: %w", err)
	}
	// Servers inside may use any port. Where /proc/sys is read-only they keep the host's usual limit.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)

	dns, err := bind(unix.SOCK_DGRAM, netip.AddrPortFrom(resolver, dnsPort))
	if err != nil {
		return Sockets{}, fmt.Errorf("opening the sandbox's resolver: %w", err)
	}
	sink := netip.AddrPortFrom(resolver, capturePort)
	captured, err := bind(unix.SOCK_STREAM, sink)
	if err != nil {
		return Sockets{}, fmt.Errorf("opening the sandbox's way out: %w", err)
	}
	uncaptured := divert(self, sink)
	if uncaptured == nil {
		return Sockets{TCP: captured, DNS: dns}, nil
	}
	captured.Close()
	return withProxy(dns, uncaptured)
}

// OnLoopback is Start for a process with no capability, whose loopback is up. It cannot have port 53, so nothing finds the resolver.
func OnLoopback() (Sockets, error) {
	dns, err := bind(unix.SOCK_DGRAM, netip.AddrPortFrom(netip.MustParseAddrPort(protocol.ProxyAddr).Addr(), 0))
	if err != nil {
		return Sockets{}, fmt.Errorf("opening the sandbox's resolver: %w", err)
	}
	return withProxy(dns, errors.New(protocol.NoCapabilities))
}

func withProxy(dns *os.File, uncaptured error) (Sockets, error) {
	proxy, err := bind(unix.SOCK_STREAM, netip.MustParseAddrPort(protocol.ProxyAddr))
	if err != nil {
		return Sockets{}, fmt.Errorf("opening the sandbox's proxy: %w", err)
	}
	return Sockets{TCP: proxy, DNS: dns, Uncaptured: uncaptured}, nil
}

func bind(kind int, addr netip.AddrPort) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), addr.String())
	if !addr.Addr().IsLoopback() {
		err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
	}
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())})
	}
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, backlog)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
