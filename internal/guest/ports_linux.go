package guest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// dialTimeout matters only for a server whose accept queue is full. Any other server answers or refuses at once.
const dialTimeout = 2 * time.Second

// ownAddresses lists the addresses at which a server in the sandbox can be reached.
func ownAddresses() []string { return []string{"127.0.0.1", "::1", protocol.GuestAddr} }

// Listen opens a listening socket in the sandbox for the host.
func (g *guest) Listen(address protocol.Address) (*os.File, error) {
	return g.listenForHost(address.Address, func() (*os.File, error) { return listen(address) })
}

func listen(address protocol.Address) (*os.File, error) {
	listener, err := net.Listen(address.Network, address.Address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if unixListener, ok := listener.(*net.UnixListener); ok {
		unixListener.SetUnlinkOnClose(false)
		return unixListener.File()
	}
	return listener.(*net.TCPListener).File()
}

// Dial connects to a port in the sandbox, trying each of the sandbox's own addresses.
func (g *guest) Dial(port uint16) (*os.File, error) {
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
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
