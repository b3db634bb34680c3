// Package protocol defines how a supervisor on the host talks to the guest inside its wall. Their connection is called
// the link. [Client] is the host's end, and [Serve] is the guest's. Start reading at [Client].
//
// The host opens one stream (see package mux) for each request, and reads one reply from it. The stream of a started
// process stays open, to carry keystrokes in and events out. The guest makes no requests. Everything that it sends is
// untrusted: frames have a size limit, and text is escaped on arrival.
//
// On the same kernel, a link also passes descriptors for pipes and sockets. A stream-only link, such as the one to a
// virtual machine, cannot do that, so it relays their data over further streams. The files host_*.go and guest_*.go
// implement the two sides of that relay.
package protocol

import (
	"io"
	"net"
	"os"
	"syscall"
)

// Version changes whenever a host and a guest of different builds could misread each other.
const Version = 3

// These addresses are the same in every sandbox. The gateway takes its stand-in addresses from the rest of
// 198.18.0.0/15.
const (
	GuestAddr    = "198.18.0.1"
	ResolverAddr = "198.18.0.2"
	// ProxyAddr has a listener only when traffic cannot be captured. Binding it needs no capability.
	ProxyAddr = "127.0.0.2:3128"
)

// A Conn is the transport of a link. Each wall provides one.
type Conn struct {
	Stream io.ReadWriteCloser
	// Files is a Unix packet socket that passes descriptors, so that a command's pipes and connections need no copying
	// through the guest. If Files is nil, the link is stream-only, and Stream carries their data too.
	Files *net.UnixConn
}

// FromSockets returns a Conn that owns the descriptors of two Unix sockets.
func FromSockets(stream, files int) (Conn, error) {
	if err := syscall.SetNonblock(stream, true); err != nil {
		return Conn{}, err
	}
	file := os.NewFile(uintptr(files), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return Conn{}, err
	}
	packets, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return Conn{}, syscall.EPROTOTYPE
	}
	return Conn{os.NewFile(uintptr(stream), "link"), packets}, nil
}
