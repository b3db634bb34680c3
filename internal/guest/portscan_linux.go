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

// portPollInterval is how often the listening sockets are listed. The kernel has no notification for a new one.
const portPollInterval = 400 * time.Millisecond

// These constants describe the parts of inet_diag_req_v2 and inet_diag_msg that are used here. See sock_diag(7).
const (
	tcpListen       = 10
	diagRequestSize = 56
	diagMessageSize = 72
	portOffset      = 4
	addressOffset   = 8
	inodeOffset     = 68
)

// A portScanner finds the TCP ports that commands listen on.
type portScanner struct {
	mu sync.Mutex
	// socket is a sock_diag netlink socket. It stays open, because opening and closing one costs more than a query.
	socket *os.File
	buffer []byte
	// hostSockets maps the address of each listener that the host asked for to that socket's inode.
	hostSockets map[string]uint32
}

// A listeningSocket is a TCP listener that Dial can reach.
type listeningSocket struct {
	port  uint16
	inode uint32
}

// listenForHost calls listen, and remembers the socket so that it is never reported as a command's.
func (ps *portScanner) listenForHost(address string, listen func() (*os.File, error)) (*os.File, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	file, err := listen()
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil {
		if ps.hostSockets == nil {
			ps.hostSockets = map[string]uint32{}
		}
		ps.hostSockets[address] = uint32(info.Sys().(*syscall.Stat_t).Ino)
	}
	return file, nil
}

// AwaitPorts polls until the sorted list of listening ports differs from known, and returns the new list.
func (ps *portScanner) AwaitPorts(known []uint16) ([]uint16, error) {
	for ; ; time.Sleep(portPollInterval) {
		servers, err := ps.listeningSockets()
		if err != nil {
			return nil, fmt.Errorf("listing the servers with sock_diag: %w", err)
		}
		var ports []uint16
		for _, s := range servers {
			ports = append(ports, s.port)
		}
		ports = protocol.NormalizePorts(ports)
		if !slices.Equal(ports, known) {
			return ports, nil
		}
	}
}

// listeningSockets lists the commands' listeners. It uses sock_diag, which can return listeners alone, whereas reading
// /proc/net/tcp would walk the whole machine's table of connections.
func (ps *portScanner) listeningSockets() (servers []listeningSocket, err error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.socket == nil {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
		if err != nil {
			return nil, err
		}
		ps.socket = os.NewFile(uintptr(fd), "sock_diag")
		ps.buffer = make([]byte, 32<<10)
	}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		if servers, err = ps.queryFamily(family, servers); err != nil {
			ps.socket.Close() // The socket may still hold the rest of the reply.
			ps.socket = nil
			return nil, err
		}
	}
	for _, inode := range ps.hostSockets {
		servers = slices.DeleteFunc(servers, func(s listeningSocket) bool { return s.inode == inode })
	}
	return servers, nil
}

// queryFamily appends the listeners of one address family to servers.
func (ps *portScanner) queryFamily(family byte, servers []listeningSocket) ([]listeningSocket, error) {
	byteOrder := binary.NativeEndian
	request := make([]byte, unix.NLMSG_HDRLEN+diagRequestSize)
	byteOrder.PutUint32(request, uint32(len(request)))
	byteOrder.PutUint16(request[4:], unix.SOCK_DIAG_BY_FAMILY)
	byteOrder.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	copy(request[unix.NLMSG_HDRLEN:], byteOrder.AppendUint32([]byte{family, unix.IPPROTO_TCP, 0, 0}, 1<<tcpListen))
	if _, err := ps.socket.Write(request); err != nil {
		return nil, err
	}
	for {
		n, err := ps.socket.Read(ps.buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(ps.buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			switch {
			case message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR:
				if len(message.Data) >= 4 && byteOrder.Uint32(message.Data) != 0 {
					return nil, unix.Errno(-int32(byteOrder.Uint32(message.Data)))
				}
				return servers, nil
			case len(message.Data) < diagMessageSize:
				return nil, errors.New("a message is too short")
			case dialable(family, message.Data[addressOffset:]):
				port := binary.BigEndian.Uint16(message.Data[portOffset:])
				servers = append(servers, listeningSocket{port: port, inode: byteOrder.Uint32(message.Data[inodeOffset:])})
			}
		}
	}
}

// dialable reports whether Dial would reach a listener that is bound to address. That excludes the capture and proxy
// sockets, among others.
func dialable(family byte, address []byte) bool {
	addr := netip.AddrFrom16([16]byte(address)).Unmap()
	if family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(address))
	}
	return addr.IsUnspecified() || slices.Contains(ownAddresses(), addr.String())
}
