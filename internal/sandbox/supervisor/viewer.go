package supervisor

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// A viewer is a client that is attached to a session.
type viewer struct {
	*conn
	// gone is closed when the client has disconnected.
	gone chan struct{}
	// attached is closed once session is set. Keystrokes that arrive earlier are dropped.
	attached chan struct{}
	session  *session
	// end receives the result when the session ends, or when another viewer takes it over.
	end chan sessionResult
}

// A sessionResult is the final message and the error for a viewer's request.
type sessionResult struct {
	final message
	err   error
}

// newViewer starts reading the client's keystrokes. A queue separates reading them from writing them to the command, so
// that a disconnect is noticed even if the command reads no input.
func newViewer(c *conn) *viewer {
	view := &viewer{conn: c, gone: make(chan struct{}), attached: make(chan struct{}), end: make(chan sessionResult, 1)}
	queue := make(chan keystrokes, 256)
	go func() {
		defer close(view.gone)
		defer close(queue)
		for {
			typed, err := receive[keystrokes](c)
			if err != nil || !view.enqueue(queue, typed) {
				return
			}
		}
	}()
	go func() {
		for typed := range queue {
			select {
			case <-view.attached:
				// This fails if the command has ended.
				_, _ = view.session.process.Write(typed)
			default:
			}
		}
	}()
	return view
}

// enqueue waits for room in the queue. It returns false if the client disconnects meanwhile.
func (v *viewer) enqueue(queue chan<- keystrokes, typed keystrokes) bool {
	for {
		select {
		case queue <- typed:
			return true
		case <-time.After(time.Second):
			if hungUp(v.socket) {
				return false
			}
		}
	}
}

// hungUp reports whether either side has closed a socket, even if unread data remains in it.
func hungUp(socket *net.UnixConn) bool {
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	closed := false
	err = raw.Control(func(fd uintptr) {
		watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(watched, 0)
		closed = watched[0].Revents&unix.POLLHUP != 0
	})
	return err != nil || closed
}
