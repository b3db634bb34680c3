package clipboard

import (
	"bufio"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/paste"
)

const (
	// OfferTime is how long after the key a program can ask for the image.
	OfferTime = 5 * time.Second

	maxRequest                   = 64
	requestTimeout, replyTimeout = time.Second, 30 * time.Second
	acceptRetryDelay             = 50 * time.Millisecond
)

// A Server answers a sandbox's requests for the clipboard's image. The zero value has nothing to offer.
type Server struct {
	mu sync.Mutex
	// image reads the clipboard at its first call. It is nil once the image has been handed over.
	image   func() []byte
	expires time.Time
}

// Offer lets the sandbox take one image until the given time. read is called at most once, and only if the sandbox asks.
func (s *Server) Offer(read func() []byte, expires time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.image, s.expires = sync.OnceValue(read), expires
}

// Serve answers requests, one at a time, until the listener is closed.
func (s *Server) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptRetryDelay)
			continue
		}
		// After any error, the program inside finds no image.
		_ = conn.SetDeadline(time.Now().Add(requestTimeout))
		request, _ := bufio.NewReader(io.LimitReader(conn, maxRequest)).ReadString('\n')
		_ = conn.SetDeadline(time.Now().Add(replyTimeout))
		_, _ = conn.Write(s.answer(strings.TrimSpace(request)))
		conn.Close()
	}
}

// answer returns the reply to a request, which is empty unless an image is on offer.
func (s *Server) answer(request string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.image == nil || time.Now().After(s.expires) {
		s.image = nil
		return nil
	}
	image := s.image()
	kind := typeOf(image)
	switch {
	case kind == "":
	case request == paste.ListTypes:
		return []byte(kind + "\n")
	case request == kind, request == paste.AnyImage:
		s.image = nil
		return image
	}
	return nil
}
