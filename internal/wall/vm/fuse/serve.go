package fuse

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// batchPause lets the watcher's events pile up, most of which are only the echo of what the guest does.
const batchPause = 2 * time.Millisecond

// Serve answers the guest until the socket or the server ends, and then closes both.
func (s *Server) Serve(conn net.Conn) error {
	defer s.Close()
	st, err := newStream(conn)
	if err == nil {
		defer st.close()
		err = s.serve(st)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, errClosed) {
		return nil
	}
	return fmt.Errorf("serving files: %w", err)
}

// A stream is a socket that Go's poller does not know. That would wake several threads for each request.
type stream struct {
	fd int
	// bell is a pipe that ends a wait.
	bell [2]int
	in   []byte
}

func newStream(conn net.Conn) (*stream, error) {
	defer conn.Close()
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, unix.ENOTSOCK
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	st := &stream{fd: -1, bell: [2]int{-1, -1}, in: make([]byte, 0, 2*maxMessage)}
	failed := raw.Control(func(fd uintptr) { st.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(failed, err, unix.Pipe(st.bell[:]))
	for _, fd := range st.bell {
		unix.CloseOnExec(fd)
		err = errors.Join(err, unix.SetNonblock(fd, true))
	}
	if err != nil {
		st.close()
	}
	return st, err
}

func (st *stream) close() {
	for _, fd := range []int{st.fd, st.bell[0], st.bell[1]} {
		unix.Close(fd)
	}
}

// await waits for the socket, the bell or one more descriptor, and says whether the first and the last are ready.
func (st *stream) await(events int16, other, milliseconds int) (socket, also bool) {
	polled := [...]unix.PollFd{{Fd: int32(st.fd), Events: events}, {Fd: int32(st.bell[0]), Events: unix.POLLIN}, {Fd: int32(other), Events: unix.POLLIN}}
	_, _ = unix.Poll(polled[:], milliseconds) // after an error nothing is ready, and the caller comes again
	if polled[1].Revents != 0 {
		_, _ = unix.Read(st.bell[0], make([]byte, 256))
	}
	return polled[0].Revents != 0, polled[2].Revents != 0
}

func isTemporary(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

func (s *Server) serve(st *stream) error {
	s.mu.Lock()
	s.stream = st
	s.mu.Unlock()
	defer s.Close() // before the bell is gone
	var lastChanges time.Time
	for {
		// What is asked for during a write is not missed: the loop ends only when there is nothing to send.
		for more := true; more; {
			if err := s.compose(nil); err != nil {
				return err
			}
			more = len(s.out) > 0
			if err := s.send(st); err != nil {
				return err
			}
		}
		changes, patience := s.watcher.descriptor(), -1
		if time.Since(lastChanges) < batchPause {
			changes, patience = -1, int(batchPause.Milliseconds())
		} else if s.parkIfDue() {
			patience = int(parkAfter.Milliseconds())
		}
		asked, changed := st.await(unix.POLLIN, changes, patience)
		if asked {
			if err := s.receive(st); err != nil {
				return err
			}
		}
		if changed {
			unlock := s.lock()
			s.readChanges()
			unlock()
			lastChanges = time.Now()
		}
	}
}

// parkIfDue reports whether it needs to be called again.
func (s *Server) parkIfDue() bool {
	defer s.lock()()
	if !s.parkAt.IsZero() && time.Now().After(s.parkAt) {
		s.parkAll()
	}
	return !s.parkAt.IsZero()
}

// receive answers the whole requests that have come.
func (s *Server) receive(st *stream) error {
	size, err := unix.Read(st.fd, st.in[len(st.in):cap(st.in)])
	if isTemporary(err) {
		return nil
	} else if size <= 0 {
		return io.EOF // or a reset
	}
	st.in = st.in[:len(st.in)+size]
	rest := st.in
	for len(rest) >= 4 {
		length := int(binary.LittleEndian.Uint32(rest))
		if length < requestHeader || length > maxMessage {
			return fmt.Errorf("the guest sent a message of %d bytes", length)
		} else if length > len(rest) {
			break
		}
		if err := s.compose(rest[:length]); err != nil {
			return err
		} else if err := s.send(st); err != nil {
			return err
		}
		rest = rest[length:]
	}
	if len(rest) < len(st.in) {
		st.in = st.in[:copy(st.in, rest)]
	}
	return nil
}

// send holds no lock: a guest that does not read can keep it waiting, and must not keep a guard waiting.
func (s *Server) send(st *stream) error {
	for rest := s.out; len(rest) > 0; {
		size, err := unix.Write(st.fd, rest)
		if err == nil {
			rest = rest[size:]
			continue
		} else if !isTemporary(err) {
			return io.EOF
		}
		select {
		case <-s.done:
			return errClosed
		default:
			st.await(unix.POLLOUT, -1, -1)
		}
	}
	return nil
}

// compose answers a request, if there is one, and adds what else is due.
func (s *Server) compose(request []byte) error {
	defer s.lock()()
	if s.out = s.out[:0]; s.closed {
		return errClosed
	}
	if request != nil {
		s.answer(request)
	}
	s.out, s.controls = append(s.out, s.controls...), s.controls[:0]
	s.flushNotices(&s.out)
	return nil
}

func (s *Server) flushNotices(to *message) {
	// A notice can wait in the guest for a request's answer, which a held relay would not ask for.
	if s.started && !s.held {
		s.notices.flush(to)
	}
}

// nudge has what is due sent. It is called with mu taken.
func (s *Server) nudge() {
	if s.stream != nil && !s.closed {
		_, _ = unix.Write(s.stream.bell[1], []byte{0}) // a full pipe rings as well
	}
}

func (s *Server) control(code int32) {
	s.asked++
	start := s.controls.begin(0)
	s.controls.u64(s.asked)
	s.controls.end(start, code)
	s.nudge()
}

// ask sends the relay a control message, and waits until it has got that far.
func (s *Server) ask(ctx context.Context, code int32) error {
	select {
	case s.asking <- struct{}{}:
		defer func() { <-s.asking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	unlock := s.lock()
	started := s.started
	if started && !s.closed {
		s.readChanges()
		s.flushNotices(&s.controls)
		s.held = s.held || code == controlHold
		s.control(code)
	}
	want := s.asked
	unlock()
	for started {
		select {
		case got := <-s.acks:
			if got >= want {
				s.lock()() // the request that brought it ends first
				return nil
			}
		case <-s.done:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil // the guest has nothing in its caches yet
}
