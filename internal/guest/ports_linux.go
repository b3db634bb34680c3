package guest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// dialPatience is for a server whose queue is full. Any other answers or refuses at once.
const dialPatience = 2 * time.Second

func ownAddresses() []string { return []string{"127.0.0.1", "::1", protocol.GuestAddr} }

func (g *guest) Listen(address protocol.Address) (*os.File, error) {
	return g.listenFor(address.Address, func() (*os.File, error) { return listen(address) })
}

func listen(address protocol.Address) (*os.File, error) {
	listener, err := net.Listen(address.Network, address.Address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if unix, ok := listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false)
		return unix.File()
	}
	return listener.(*net.TCPListener).File()
}

func (g *guest) Dial(port uint16) (*os.File, error) {
	dialer := net.Dialer{Timeout: dialPatience, KeepAlive: -1}
	var errs []error
	for _, ip := range ownAddresses() {
		conn, err := dialer.Dial("tcp", netip.AddrPortFrom(netip.MustParseAddr(ip), port).String())
		if err == nil {
			defer conn.Close()
			return conn.(*net.TCPConn).File()
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("nothing inside answers on port %d: %w", port, errs[0])
}
