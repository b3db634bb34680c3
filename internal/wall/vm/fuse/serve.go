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

// batchPause is the least time between two reads of the watcher. It lets events accumulate, as most of them only echo
// the guest's own changes.
const batchPause = 2 * time.Millisecond

// Serve answers the guest's requests until the socket or the server is closed, and then closes both.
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

// A stream is a socket that is not registered with Go's poller, because the poller would wake several threads for each
// request.
type stream struct {
	fd int
	// wakePipe is a pipe that other goroutines write to, to interrupt await.
	wakePipe [2]int
	// in holds the received bytes that do not yet form a whole request.
	in []byte
}

// newStream duplicates the descriptor of conn, and closes conn.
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
	st := &stream{fd: -1, wakePipe: [2]int{-1, -1}, in: make([]byte, 0, 2*maxMessage)}
	failed := raw.Control(func(fd uintptr) { st.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(failed, err, unix.Pipe(st.wakePipe[:]))
	for _, fd := range st.wakePipe {
		unix.CloseOnExec(fd)
		err = errors.Join(err, unix.SetNonblock(fd, true))
	}
	if err != nil {
		st.close()
	}
	return st, err
}

func (st *stream) close() {
	for _, fd := range []int{st.fd, st.wakePipe[0], st.wakePipe[1]} {
		unix.Close(fd)
	}
}

// await waits until the socket has one of the events, the descriptor other is readable, the stream is woken, or the
// time is up. It reports whether the socket and other are ready. A negative descriptor is ignored, and a negative time
// means no limit.
func (st *stream) await(events int16, other, milliseconds int) (socketReady, otherReady bool) {
	polled := [...]unix.PollFd{{Fd: int32(st.fd), Events: events}, {Fd: int32(st.wakePipe[0]), Events: unix.POLLIN}, {Fd: int32(other), Events: unix.POLLIN}}
	_, _ = unix.Poll(polled[:], milliseconds) // After an error nothing is ready, and the caller tries again.
	if polled[1].Revents != 0 {
		_, _ = unix.Read(st.wakePipe[0], make([]byte, 256))
	}
	return polled[0].Revents != 0, polled[2].Revents != 0
}

func isTemporary(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

// serve is the server's main loop. It sends pending output, and then waits for requests and for changes on the host.
func (s *Server) serve(st *stream) error {
	s.mu.Lock()
	s.stream = st
	s.mu.Unlock()
	defer s.Close() // The server must close before the caller closes wakePipe.
	var lastChanges time.Time
	for {
		// Output that is queued during a write is not missed, because this loop ends only when there is nothing to
		// send.
		for more := true; more; {
			if err := s.prepareOutput(nil); err != nil {
				return err
			}
			more = len(s.out) > 0
			if err := s.send(st); err != nil {
				return err
			}
		}
		changes, timeout := s.watcher.descriptor(), -1
		if time.Since(lastChanges) < batchPause {
			changes, timeout = -1, int(batchPause.Milliseconds())
		} else if s.downgradeIfDue() {
			timeout = int(downgradeAfter.Milliseconds())
		}
		hasRequests, changed := st.await(unix.POLLIN, changes, timeout)
		if hasRequests {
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

// downgradeIfDue downgrades the writable descriptors if their time has come. It reports whether any are still waiting
// for that.
func (s *Server) downgradeIfDue() bool {
	defer s.lock()()
	if !s.downgradeAt.IsZero() && time.Now().After(s.downgradeAt) {
		s.downgradeAll()
	}
	return !s.downgradeAt.IsZero()
}

// receive reads from the socket, and answers every complete request.
func (s *Server) receive(st *stream) error {
	size, err := unix.Read(st.fd, st.in[len(st.in):cap(st.in)])
	if isTemporary(err) {
		return nil
	}
	if size <= 0 {
		return io.EOF // A reset counts as the end of the stream too.
	}
	st.in = st.in[:len(st.in)+size]
	rest := st.in
	for len(rest) >= 4 {
		length := int(binary.LittleEndian.Uint32(rest))
		if length < requestHeader || length > maxMessage {
			return fmt.Errorf("the guest sent a message of %d bytes", length)
		}
		if length > len(rest) {
			break
		}
		if err := s.prepareOutput(rest[:length]); err != nil {
			return err
		}
		if err := s.send(st); err != nil {
			return err
		}
		rest = rest[length:]
	}
	if len(rest) < len(st.in) {
		st.in = st.in[:copy(st.in, rest)]
	}
	return nil
}

// send writes s.out to the socket. It holds no lock, because a guest that does not read can block it forever, and that
// must not block Close or the guards.
func (s *Server) send(st *stream) error {
	for rest := s.out; len(rest) > 0; {
		size, err := unix.Write(st.fd, rest)
		if err == nil {
			rest = rest[size:]
			continue
		}
		if !isTemporary(err) {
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

// prepareOutput fills s.out with the reply to request, unless that is nil, and with any pending control messages and
// invalidations.
func (s *Server) prepareOutput(request []byte) error {
	defer s.lock()()
	s.out = s.out[:0]
	if s.closed {
		return errClosed
	}
	if request != nil {
		s.handleRequest(request)
	}
	s.out = append(s.out, s.controls...)
	s.controls = s.controls[:0]
	s.flushInvalidations(&s.out)
	return nil
}

func (s *Server) flushInvalidations(to *message) {
	// Nothing is sent while the relay is paused. An invalidation can block in the guest until a request is answered,
	// and a paused relay would not forward that request.
	if s.started && !s.paused {
		s.invalidations.flush(to)
	}
}

// wake interrupts the main loop's wait, so that it sends the pending output. The caller holds mu.
func (s *Server) wake() {
	if s.stream != nil && !s.closed {
		_, _ = unix.Write(s.stream.wakePipe[1], []byte{0}) // If the pipe is full, the loop wakes up anyway.
	}
}

// queueControl queues a control message for the relay, with the next id. The caller holds mu.
func (s *Server) queueControl(code int32) {
	s.lastControlID++
	start := s.controls.begin(0)
	s.controls.u64(s.lastControlID)
	s.controls.end(start, code)
	s.wake()
}

// controlRoundTrip sends the relay the pending invalidations and a control message, and waits for the acknowledgement.
func (s *Server) controlRoundTrip(ctx context.Context, code int32) error {
	select {
	case s.controlSlot <- struct{}{}:
		defer func() { <-s.controlSlot }()
	case <-ctx.Done():
		return ctx.Err()
	}
	unlock := s.lock()
	started := s.started
	if started && !s.closed {
		s.readChanges()
		s.flushInvalidations(&s.controls)
		s.paused = s.paused || code == controlPause
		s.queueControl(code)
	}
	want := s.lastControlID
	unlock()
	for started {
		select {
		case got := <-s.acks:
			if got >= want {
				// Taking the lock waits for the handler of the acknowledgement to finish.
				unlock := s.lock()
				unlock()
				return nil
			}
		case <-s.done:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil // The guest has not started, so it has nothing in its caches.
}
