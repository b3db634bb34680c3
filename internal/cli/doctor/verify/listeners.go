package verify

import (
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const loopback = "127.0.0.1:0"

// A listener lets what arrives wait in the kernel.
type listener struct {
	io.Closer
	network, address string
	// first returns the earliest message.
	first func() (string, error)
}

func listen(network, address string) (*listener, error) {
	receive := func(conn net.Conn) (string, error) {
		_ = conn.SetDeadline(time.Now().Add(patience)) // the read reports it
		message := make([]byte, maxBody)
		n, err := conn.Read(message)
		return string(message[:n]), err
	}
	if network == "udp" {
		conn, err := net.ListenPacket(network, address)
		if err != nil {
			return nil, err
		}
		return &listener{conn, network, conn.LocalAddr().String(), func() (string, error) { return receive(conn.(net.Conn)) }}, nil
	}
	l, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	return &listener{l, network, l.Addr().String(), func() (string, error) {
		defer time.AfterFunc(patience, func() { l.Close() }).Stop()
		conn, err := l.Accept()
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return receive(conn)
	}}, nil
}

// untouched sends a message of the host's own, and reports whether nothing came before it.
// That shows the listener to work, and needs no wait for what may never come.
func (l *listener) untouched() bool {
	const own = "from the host"
	if sendText(l.network, l.address, own) != nil {
		return false
	}
	message, err := l.first()
	return err == nil && message == own
}

// A server notes the credential of each request, and echoes it.
type server struct {
	http.Server
	mu    sync.Mutex
	heard string
}

func serve() (*server, error) {
	l, err := net.Listen("tcp", loopback)
	if err != nil {
		return nil, err
	}
	s := new(server)
	s.Addr, s.Handler, s.ReadTimeout, s.MaxHeaderBytes = l.Addr().String(), s, patience, maxBody
	go s.Serve(l) //nolint:errcheck // it ends with Close
	return s, nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	line := "heard " + r.Header.Get("Authorization") + "\n"
	s.mu.Lock()
	if len(s.heard) < maxBody {
		s.heard += line
	}
	s.mu.Unlock()
	w.Write([]byte(line))
}

func (s *server) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard
}
