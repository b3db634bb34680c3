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

// This is the guest's side of sockets.go.

const (
	acceptPause = 50 * time.Millisecond
	// resetPatience is how long what came before a reset may wait for its reader.
	resetPatience = 200 * time.Millisecond
	// lastSends is how long a shutdown waits for what commands have sent: they took it for delivered.
	lastSends = 500 * time.Millisecond
)

// A socket is a TCP or Unix connection.
type socket interface {
	net.Conn
	CloseWrite() error
}

// A served listener lasts until the host closes its stream.
type served struct {
	net.Listener
	stream *mux.Stream
}

// listen takes over file.
func (s *server) listen(stream *mux.Stream, file *os.File) (result, error) {
	defer file.Close()
	l, err := net.FileListener(file)
	if err != nil {
		return result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[stream.ID()] = served{l, stream}
	return result{then: func() {
		<-stream.Stopped()
		s.dropListeners()
	}}, nil
}

// dropListeners closes those that the host has given up, so that their addresses are free for its next request.
func (s *server) dropListeners() {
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

func (s *server) accept(stream *mux.Stream, id uint32) (result, error) {
	s.mu.Lock()
	l, ok := s.listeners[id]
	s.mu.Unlock()
	if !ok {
		return result{}, net.ErrClosed
	}
	for ; ; time.Sleep(acceptPause) { // out of descriptors or memory
		if c, err := l.Accept(); err == nil {
			return s.connect(stream, c), nil
		} else if errors.Is(err, net.ErrClosed) {
			return result{}, err
		}
	}
}

// dialed takes over file.
func (s *server) dialed(stream *mux.Stream, file *os.File) (result, error) {
	defer file.Close()
	c, err := net.FileConn(file)
	if err != nil {
		return result{}, err
	}
	return s.connect(stream, c), nil
}

func (s *server) connect(stream *mux.Stream, c net.Conn) (res result) {
	if local, ok := c.LocalAddr().(*net.TCPAddr); ok {
		res.Ends.Local = local.AddrPort()
	}
	if remote, ok := c.RemoteAddr().(*net.TCPAddr); ok {
		res.Ends.Remote = remote.AddrPort()
	}
	s.sending.Add(1)
	res.then = func() { relay(stream, c.(socket), func() { s.sending.Add(-1) }) }
	return res
}

// awaitSends gives the connections of commands that have ended the time to empty.
func (s *server) awaitSends() {
	for start := time.Now(); s.sending.Load() > 0 && time.Since(start) < lastSends; {
		time.Sleep(time.Millisecond)
	}
}

// relay joins a stream and a socket, and passes on how each direction ends. It calls sent when the socket has no more to say.
func relay(stream *mux.Stream, c socket, sent func()) {
	reset := func() {
		if tcp, ok := c.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		c.Close()
	}
	var wasReset atomic.Bool
	inward := make(chan struct{})
	go func() {
		defer close(inward)
		switch readErr, writeErr := pump(c, stream); {
		case readErr != nil || errors.Is(writeErr, os.ErrDeadlineExceeded):
			reset()
		case writeErr != nil:
			// Only the first call on a socket learns of its reset.
			wasReset.Store(errors.Is(writeErr, syscall.ECONNRESET))
			_ = stream.CloseRead()
		default:
			_ = c.CloseWrite()
		}
	}()
	go func() {
		if <-stream.Stopped(); stream.Aborted() {
			_ = c.SetWriteDeadline(time.Now().Add(resetPatience))
			<-inward
			reset()
		}
		<-inward
		c.Close()
	}()
	readErr, writeErr := pump(stream, c)
	sent()
	if writeErr != nil || errors.Is(readErr, net.ErrClosed) {
		<-inward
	}
	if readErr != nil || wasReset.Load() {
		_ = stream.SetLinger(0)
		return
	}
	_ = stream.CloseWrite()
	<-inward
}

// pump copies until src ends, which is no error. Its buffer is small until there is much to copy.
func pump(dst io.Writer, src io.Reader) (readErr, writeErr error) {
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
		} else if err != nil {
			return err, nil
		}
		if n == len(buf) && n < large {
			buf = make([]byte, 2*n)
		}
	}
}

// relayDatagrams takes over file, a UDP socket.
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
			_, _ = udp.WriteToUDPAddrPort(data, peer) // a lost packet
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
