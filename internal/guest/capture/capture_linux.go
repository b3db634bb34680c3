package capture

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
)

const (
	// capturePort is one that no program inside is likely to want.
	capturePort = 1
	dnsPort     = 53
	backlog     = 4096
)

// Sockets are the two ends at which traffic arrives.
type Sockets struct {
	Captured, DNS *os.File
}

// Start sets up the calling process's network namespace.
func Start() (Sockets, error) {
	self, resolver := netip.MustParseAddr(link.GuestAddr), netip.MustParseAddr(link.ResolverAddr)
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
	if err == nil {
		err = divert(self, sink)
	}
	if err != nil {
		return Sockets{}, hint.With(fmt.Errorf("the kernel cannot capture the sandbox's traffic: %w", err),
			"load its modules with: sudo modprobe -a nf_tables nft_tproxy")
	}
	return Sockets{captured, dns}, nil
}

func bind(kind int, addr netip.AddrPort) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), addr.String())
	err = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1)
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
