package supervisor

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// A viewer is a client that is attached to a session.
type viewer struct {
	*conn
	gone chan struct{}
	// typing is closed when there is a session to take the client's keys.
	typing  chan struct{}
	session *session
	end     chan ending
}

type ending struct {
	final message
	err   error
}

func newViewer(c *conn) *viewer {
	v := &viewer{conn: c, gone: make(chan struct{}), typing: make(chan struct{}), end: make(chan ending, 1)}
	queue := make(chan keys, 256)
	go func() {
		defer close(v.gone)
		defer close(queue)
		for {
			typed, err := receive[keys](c)
			if err != nil || !v.enqueue(queue, typed) {
				return
			}
		}
	}()
	go func() {
		for typed := range queue {
			select {
			case <-v.typing:
				_, _ = v.session.process.Write(typed) // it may have ended
			default:
			}
		}
	}()
	return v
}

// enqueue returns false if the client has gone, which a command that reads no keys must not hide.
func (v *viewer) enqueue(queue chan<- keys, typed keys) bool {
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

// hungUp reports whether either side has closed a socket, whatever is still unread in it.
func hungUp(socket *net.UnixConn) (closed bool) {
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(watched, 0)
		closed = watched[0].Revents&unix.POLLHUP != 0
	}) != nil || closed
}
