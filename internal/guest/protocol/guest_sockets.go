package protocol

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// This file is the guest's side of host_sockets.go.

const (
	acceptRetryDelay = 50 * time.Millisecond
	// resetTimeout is how long data that arrived before a reset may wait for its reader.
	resetTimeout = 200 * time.Millisecond
	// flushTimeout is how long a shutdown waits for data that commands have already sent, and so believe to be
	// delivered.
	flushTimeout = 500 * time.Millisecond
)

// A streamSocket is a TCP or Unix connection.
type streamSocket interface {
	net.Conn
	CloseWrite() error
}

// A relayedListener is a listener in the sandbox that stays open until the host closes its stream.
type relayedListener struct {
	net.Listener
	stream *mux.Stream
}

// relayListener registers a listening socket under the ID of stream, for later accept requests. It closes file.
func (s *server) relayListener(stream *mux.Stream, file *os.File) (result, error) {
	defer file.Close()
	l, err := net.FileListener(file)
	if err != nil {
		return result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[stream.ID()] = relayedListener{l, stream}
	return result{afterReply: func() {
		<-stream.Stopped()
		s.closeStoppedListeners()
	}}, nil
}

// closeStoppedListeners closes the listeners that the host has given up, so that their addresses are free for its next
// request.
func (s *server) closeStoppedListeners() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.listeners {
		select {
		case <-l.stream.Stopped():
			l.Close()
			delete(s.listeners, id)
		default:
		}
	}
}

// accept waits for a connection on the listener with the given ID, and relays it over stream.
func (s *server) accept(stream *mux.Stream, id uint32) (result, error) {
	s.mu.Lock()
	l, ok := s.listeners[id]
	s.mu.Unlock()
	if !ok {
		return result{}, net.ErrClosed
	}
	for {
		c, err := l.Accept()
		if err == nil {
			return s.relayConn(stream, c), nil
		}
		if errors.Is(err, net.ErrClosed) {
			return result{}, err
		}
		// The guest is out of descriptors or memory, which may pass.
		time.Sleep(acceptRetryDelay)
	}
}

// relayDialed relays a connected socket over stream. It closes file.
func (s *server) relayDialed(stream *mux.Stream, file *os.File) (result, error) {
	defer file.Close()
	c, err := net.FileConn(file)
	if err != nil {
		return result{}, err
	}
	return s.relayConn(stream, c), nil
}

// relayConn returns a result that reports the addresses of conn, and then relays conn over stream.
func (s *server) relayConn(stream *mux.Stream, conn net.Conn) (res result) {
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok {
		res.Ends.Local = local.AddrPort()
	}
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		res.Ends.Remote = remote.AddrPort()
	}
	s.sending.Add(1)
	res.afterReply = func() { relay(stream, conn.(streamSocket), func() { s.sending.Add(-1) }) }
	return res
}

// awaitSends gives the connections of commands that have exited a short time to send their remaining data.
func (s *server) awaitSends() {
	for start := time.Now(); s.sending.Load() > 0 && time.Since(start) < flushTimeout; {
		time.Sleep(time.Millisecond)
	}
}

// relay copies in both directions between a stream and a socket, and passes on how each direction ends: with end of
// file or with a reset. It calls sent when the socket has nothing more to send.
func relay(stream *mux.Stream, conn streamSocket, sent func()) {
	reset := func() {
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		conn.Close()
	}
	var wasReset atomic.Bool
	inboundDone := make(chan struct{})
	go func() {
		defer close(inboundDone)
		readErr, writeErr := copyStream(conn, stream)
		switch {
		case readErr != nil || errors.Is(writeErr, os.ErrDeadlineExceeded):
			reset()
		case writeErr != nil:
			// Only the first call on a socket sees ECONNRESET, so the other direction has to be told.
			wasReset.Store(errors.Is(writeErr, syscall.ECONNRESET))
			_ = stream.CloseRead()
		default:
			_ = conn.CloseWrite()
		}
	}()
	go func() {
		<-stream.Stopped()
		if stream.Aborted() {
			_ = conn.SetWriteDeadline(time.Now().Add(resetTimeout))
			<-inboundDone
			reset()
		}
		<-inboundDone
		conn.Close()
	}()
	readErr, writeErr := copyStream(stream, conn)
	sent()
	if writeErr != nil || errors.Is(readErr, net.ErrClosed) {
		<-inboundDone
	}
	if readErr != nil || wasReset.Load() {
		_ = stream.SetLinger(0)
		return
	}
	_ = stream.CloseWrite()
	<-inboundDone
}

// copyStream copies until src ends, which is not an error. Unlike io.Copy, it says which side failed, and its buffer
// stays small until there is much to copy.
func copyStream(dst io.Writer, src io.Reader) (readErr, writeErr error) {
	const small, large = 4 << 10, 128 << 10
	for buf := make([]byte, small); ; {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return nil, err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
		if n == len(buf) && n < large {
			buf = make([]byte, 2*n)
		}
	}
}

// relayDatagrams relays a UDP socket over stream in the background. It closes file.
func relayDatagrams(stream *mux.Stream, file *os.File) error {
	defer file.Close()
	packets, err := net.FilePacketConn(file)
	if err != nil {
		return err
	}
	udp := packets.(*net.UDPConn)
	go func() {
		defer stream.Close()
		defer udp.Close()
		for {
			peer, data, err := receiveDatagram(stream)
			if err != nil {
				return
			}
			_, _ = udp.WriteToUDPAddrPort(data, peer) // A failure counts as a lost packet.
		}
	}()
	go func() {
		for buf := make([]byte, maxDatagram-peerSize); ; {
			n, peer, err := udp.ReadFromUDPAddrPort(buf)
			if err != nil || sendDatagram(stream, peer, buf[:n]) != nil {
				return
			}
		}
	}()
	return nil
}
