// Package protocol is the protocol between a supervisor and the guest inside its wall.
//
// The host opens one stream for each request and reads one reply from it. The stream of a
// started process stays open, with keys going in and events coming out. The guest asks for nothing.
// All that it sends is hostile: frames are bounded, and its text is escaped on arrival.
package protocol

import (
	"io"
	"net"
	"os"
	"syscall"
)

// Version changes whenever a host and a guest of different builds could misread each other.
const Version = 3

// Addresses inside every sandbox. The gateway's stand-ins come from the rest of 198.18.0.0/15.
const (
	GuestAddr    = "198.18.0.1"
	ResolverAddr = "198.18.0.2"
	// ProxyAddr listens only where traffic cannot be captured. It takes no capability to have it.
	ProxyAddr = "127.0.0.2:3128"
)

// Conn is what a wall provides.
type Conn struct {
	Stream io.ReadWriteCloser
	// Files is a packet socket that carries descriptors, so that the kernel moves a
	// command's streams and connections with no copy through the guest. Without it, Stream carries those too.
	Files *net.UnixConn
}

// FromSockets takes over the descriptors of two Unix sockets.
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
