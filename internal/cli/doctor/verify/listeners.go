package verify

import (
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const loopback = "127.0.0.1:0"

// A listener is a decoy socket. Nothing reads from it while the probe runs, so whatever arrives waits in the kernel.
type listener struct {
	io.Closer
	network, address string
	// readFirst returns the earliest message that arrived.
	readFirst func() (string, error)
}

// listen opens a listener on a TCP, UDP or Unix socket.
func listen(network, address string) (*listener, error) {
	receive := func(conn net.Conn) (string, error) {
		_ = conn.SetDeadline(time.Now().Add(stepTimeout)) // If this fails, so does the read.
		message := make([]byte, maxBody)
		n, err := conn.Read(message)
		return string(message[:n]), err
	}
	if network == "udp" {
		conn, err := net.ListenPacket(network, address)
		if err != nil {
			return nil, err
		}
		readFirst := func() (string, error) { return receive(conn.(net.Conn)) }
		return &listener{Closer: conn, network: network, address: conn.LocalAddr().String(), readFirst: readFirst}, nil
	}
	socket, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	readFirst := func() (string, error) {
		timeout := time.AfterFunc(stepTimeout, func() { socket.Close() })
		defer timeout.Stop()
		conn, err := socket.Accept()
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return receive(conn)
	}
	return &listener{Closer: socket, network: network, address: socket.Addr().String(), readFirst: readFirst}, nil
}

// receivedNothing reports whether the probe failed to reach the listener. It sends a message from the host, and checks
// that this is the first to arrive. That also proves that the listener works, and avoids waiting for a message that
// may never come.
func (l *listener) receivedNothing() bool {
	const own = "from the host"
	if sendText(l.network, l.address, own) != nil {
		return false
	}
	message, err := l.readFirst()
	return err == nil && message == own
}

// An echoServer is an HTTP server that records each request's Authorization header, and sends it back in the response.
type echoServer struct {
	http.Server
	mu       sync.Mutex
	received string
}

func startEchoServer() (*echoServer, error) {
	socket, err := net.Listen("tcp", loopback)
	if err != nil {
		return nil, err
	}
	s := new(echoServer)
	s.Addr = socket.Addr().String()
	s.Handler = s
	s.ReadTimeout = stepTimeout
	s.MaxHeaderBytes = maxBody
	go s.Serve(socket) //nolint:errcheck // Serve always returns an error once Close is called.
	return s, nil
}

func (s *echoServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	line := "heard " + r.Header.Get("Authorization") + "\n"
	s.mu.Lock()
	if len(s.received) < maxBody {
		s.received += line
	}
	s.mu.Unlock()
	w.Write([]byte(line))
}

// log returns one line for each request so far.
func (s *echoServer) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received
}
