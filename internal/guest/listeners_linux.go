package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// portsInterval is how often the listeners are looked at. The kernel announces no new one.
const portsInterval = 400 * time.Millisecond

// The parts of inet_diag_req_v2 and inet_diag_msg that are used, as sock_diag(7) has them.
const (
	tcpListen       = 10
	diagRequestSize = 56
	diagMessageSize = 72
	portOffset      = 4
	addressOffset   = 8
	inodeOffset     = 68
)

// listeners finds the commands' servers.
type listeners struct {
	mu sync.Mutex
	// socket stays open, as making and closing one costs more than the question.
	socket *os.File
	buffer []byte
	// own has the inode of each socket that the host asked for, by its address.
	own map[string]uint32
}

// A server is a listening socket that Dial can reach.
type server struct {
	port  uint16
	inode uint32
}

// listenFor makes a socket for the host, which is never taken for a command's.
func (l *listeners) listenFor(address string, listen func() (*os.File, error)) (*os.File, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := listen()
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil {
		if l.own == nil {
			l.own = map[string]uint32{}
		}
		l.own[address] = uint32(info.Sys().(*syscall.Stat_t).Ino)
	}
	return file, nil
}

func (l *listeners) AwaitPorts(known []uint16) ([]uint16, error) {
	for ; ; time.Sleep(portsInterval) {
		servers, err := l.servers()
		if err != nil {
			return nil, fmt.Errorf("listing the servers with sock_diag: %w", err)
		}
		var ports []uint16
		for _, s := range servers {
			ports = append(ports, s.port)
		}
		if ports = protocol.TidyPorts(ports); !slices.Equal(ports, known) {
			return ports, nil
		}
	}
}

// servers asks for listeners alone. /proc/net/tcp would walk the machine's whole table of connections.
func (l *listeners) servers() (servers []server, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket == nil {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
		if err != nil {
			return nil, err
		}
		l.socket, l.buffer = os.NewFile(uintptr(fd), "sock_diag"), make([]byte, 32<<10)
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if servers, err = l.dump(family, servers); err != nil {
			l.socket.Close() // it may hold the rest of the answer
			l.socket = nil
			return nil, err
		}
	}
	for _, inode := range l.own {
		servers = slices.DeleteFunc(servers, func(s server) bool { return s.inode == inode })
	}
	return servers, nil
}

func (l *listeners) dump(family byte, servers []server) ([]server, error) {
	order := binary.NativeEndian
	request := make([]byte, unix.NLMSG_HDRLEN+diagRequestSize)
	order.PutUint32(request, uint32(len(request)))
	order.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	order.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	copy(request[unix.NLMSG_HDRLEN:], order.AppendUint32([]byte{family, unix.IPPROTO_TCP, 0, 0}, 1<<tcpListen))
	if _, err := l.socket.Write(request); err != nil {
		return nil, err
	}
	for {
		n, err := l.socket.Read(l.buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(l.buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			switch {
			case m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR:
				if len(m.Data) >= 4 && order.Uint32(m.Data) != 0 {
					return nil, unix.Errno(-int32(order.Uint32(m.Data)))
				}
				return servers, nil
			case len(m.Data) < diagMessageSize:
				return nil, errors.New("a message is too short")
			case dialable(family, m.Data[addressOffset:]):
				servers = append(servers, server{binary.BigEndian.Uint16(m.Data[portOffset:]), order.Uint32(m.Data[inodeOffset:])})
			}
		}
	}
}

// dialable leaves out the capture's and the proxy's sockets, among others.
func dialable(family byte, address []byte) bool {
	addr := netip.AddrFrom16([16]byte(address)).Unmap()
	if family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(address))
	}
	return addr.IsUnspecified() || slices.Contains(ownAddresses(), addr.String())
}
