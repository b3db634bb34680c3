// Package reconnect provides one reliable byte stream over a series of transports that can break. Each end keeps what
// it has written until the other end has read it, and resends it over the next transport. Start at [Stream.Run].
//
// The peer is not trusted. Each end buffers at most window bytes in each direction, and never sends a frame in direct
// response to one.
package reconnect

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// A frame starts with one byte for its kind and a 64-bit number.
const (
	headerSize = 9

	// In a kindAck frame, the number is how many bytes the sender has read. It is the first frame on a transport,
	// where it tells the peer from which byte to resume. It also serves as the heartbeat.
	kindAck = 'r'
	// In a kindData frame, the number is the length of the data that follows.
	kindData = 'd'
	// A kindEnd frame means that the sender has closed the stream.
	kindEnd = 'e'
)

const (
	window  = 4 << 20
	maxData = 64 << 10
	// maxMissedHeartbeats is how many heartbeats may be missed before a transport counts as broken.
	maxMissedHeartbeats = 4
)

// ErrProtocol means that the peer sent an invalid frame. The Stream cannot be used afterwards.
var ErrProtocol = errors.New("the peer violated the protocol")

// A Stream is one end of the byte stream. While it has no transport, Read and Write block instead of failing.
type Stream struct {
	heartbeat time.Duration

	mu      sync.Mutex
	changed sync.Cond
	// unacked holds the written bytes that the peer has not yet read. Its first byte has the offset acked.
	unacked bytes.Buffer
	acked   uint64
	// inbox holds the received bytes that Read has not yet returned. Its first byte has the offset read.
	inbox  bytes.Buffer
	read   uint64
	closed bool
	// endErr is io.EOF once the peer has closed the stream, or the reason why the Stream has failed.
	endErr    error
	lastHeard time.Time
	current   *connection
}

// A connection is the state of the stream on one transport.
type connection struct {
	transport io.ReadWriteCloser
	// resumed is set once the peer has said from which byte to resume.
	resumed bool
	// sent is the offset of the next byte to send.
	sent uint64
	// ackSent is the number in the last kindAck frame that was sent, and ackDue is true if another should be sent.
	ackSent uint64
	ackDue  bool
	endSent bool
}

// New returns one end of a stream. Both ends must use the same interval between heartbeats.
func New(heartbeat time.Duration) *Stream {
	s := &Stream{heartbeat: heartbeat, lastHeard: time.Now()}
	s.changed.L = &s.mu
	return s
}

func (s *Stream) Read(into []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.inbox.Len() > 0:
			n, _ := s.inbox.Read(into)
			s.read += uint64(n)
			if s.current != nil && s.read-s.current.ackSent >= window/8 {
				s.current.ackDue = true
				s.changed.Broadcast()
			}
			return n, nil
		case s.endErr != nil:
			return 0, s.endErr
		}
	}
}

func (s *Stream) Write(data []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(data) {
		room := window - s.unacked.Len()
		switch {
		case s.closed || s.endErr != nil:
			return written, net.ErrClosed
		case room == 0:
			s.changed.Wait()
		default:
			n, _ := s.unacked.Write(data[written:min(len(data), written+room)])
			written += n
			s.changed.Broadcast()
		}
	}
	return written, nil
}

// Close makes the peer read io.EOF after all the data that was written. Close does not wait for that to happen, but
// Run does.
func (s *Stream) Close() error {
	s.update(func() { s.closed = true })
	return nil
}

// Fail ends the stream for good, and makes Read return cause.
func (s *Stream) Fail(cause error) {
	s.update(func() {
		if s.endErr == nil {
			s.endErr = cause
		}
	})
}

// LastHeard returns when the last frame came from the peer.
func (s *Stream) LastHeard() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastHeard
}

// update runs f with the lock held, and wakes every goroutine that waits for a change.
func (s *Stream) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

// Run runs the stream over a transport, which replaces any earlier one. It closes the transport before it returns, and
// that must interrupt the transport's reads. Run returns nil if either end has closed the stream, and otherwise the
// reason why the transport failed.
func (s *Stream) Run(transport io.ReadWriteCloser) error {
	conn := &connection{transport: transport, ackDue: true}
	s.update(func() {
		s.current = conn
		if s.endErr == nil {
			// The peer will resend everything that has not been read.
			s.inbox.Reset()
		}
	})
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		s.send(conn)
	}()
	received := make(chan error, 1)
	go func() { received <- s.receive(conn) }()
	err := s.monitor(conn, sent, received)
	if errors.Is(err, ErrProtocol) {
		s.Fail(err)
	}
	_ = transport.Close()
	s.update(func() {
		if s.current == conn {
			s.current = nil
		}
		if s.closed || errors.Is(s.endErr, io.EOF) {
			err = nil
		} else if s.endErr != nil {
			err = s.endErr
		}
	})
	return err
}

// monitor sends heartbeats, and returns when the connection fails or goes silent. It counts ticks and not elapsed
// time, so that a process that was suspended does not conclude that the peer is silent.
func (s *Stream) monitor(conn *connection, sent <-chan struct{}, received <-chan error) error {
	ticker := time.NewTicker(s.heartbeat)
	defer ticker.Stop()
	var last time.Time
	for silent := 0; silent < maxMissedHeartbeats; silent++ {
		select {
		case err := <-received:
			return err
		case <-sent:
			return errors.New("the connection was replaced or closed")
		case <-ticker.C:
			s.update(func() {
				conn.ackDue = true
				if s.lastHeard != last {
					last, silent = s.lastHeard, -1 // The loop's increment makes the count 0.
				}
			})
		}
	}
	return fmt.Errorf("timed out: nothing was received for %v", maxMissedHeartbeats*s.heartbeat)
}

// send writes frames until the connection is replaced or the stream ends. After a failed write it discards the frames
// and does not return. That lets receive read the peer's last frames, and then find the error itself.
func (s *Stream) send(conn *connection) {
	var frames []byte
	for broken := false; ; {
		s.mu.Lock()
		for frames = frames[:0]; s.current == conn && s.endErr == nil; s.changed.Wait() {
			frames = s.appendFrames(conn, frames[:0])
			if len(frames) > 0 && !broken {
				break
			}
		}
		done := s.current != conn || s.endErr != nil
		s.mu.Unlock()
		if done {
			return
		}
		_, err := conn.transport.Write(frames)
		broken = err != nil
	}
}

// appendFrames appends the frames that should be sent next. The caller holds the lock.
func (s *Stream) appendFrames(conn *connection, frames []byte) []byte {
	if conn.ackDue {
		frames = binary.BigEndian.AppendUint64(append(frames, kindAck), s.read)
		conn.ackDue = false
		conn.ackSent = s.read
	}
	if !conn.resumed {
		return frames
	}
	if unsent := s.unacked.Bytes()[conn.sent-s.acked:]; len(unsent) > 0 {
		unsent = unsent[:min(len(unsent), maxData)]
		conn.sent += uint64(len(unsent))
		return append(binary.BigEndian.AppendUint64(append(frames, kindData), uint64(len(unsent))), unsent...)
	}
	if s.closed && !conn.endSent {
		frames = binary.BigEndian.AppendUint64(append(frames, kindEnd), 0)
		conn.endSent = true
	}
	return frames
}

// receive reads and handles frames until the transport fails or a frame is invalid.
func (s *Stream) receive(conn *connection) error {
	reader := bufio.NewReaderSize(conn.transport, headerSize+maxData)
	for {
		header, err := reader.Peek(headerSize)
		if err != nil {
			return err
		}
		kind, number := header[0], binary.BigEndian.Uint64(header[1:])
		size := headerSize
		if kind == kindData {
			if number > maxData {
				return ErrProtocol
			}
			size += int(number)
		}
		frame, err := reader.Peek(size)
		if err != nil {
			return err
		}
		s.update(func() { err = s.handleFrame(conn, kind, number, frame[headerSize:]) })
		if err != nil {
			return err
		}
		_, _ = reader.Discard(size)
	}
}

// handleFrame applies one frame from the peer. The caller holds the lock.
func (s *Stream) handleFrame(conn *connection, kind byte, number uint64, data []byte) error {
	if s.current != conn || s.endErr != nil {
		return net.ErrClosed
	}
	s.lastHeard = time.Now()
	// The peer can acknowledge only bytes that were sent. Its first frame may cover bytes from an earlier connection.
	maxAck := conn.sent
	if !conn.resumed {
		maxAck = s.acked + uint64(s.unacked.Len())
	}
	switch {
	case kind == kindAck && s.acked <= number && number <= maxAck:
		s.unacked.Next(int(number - s.acked))
		s.acked = number
		conn.sent = max(conn.sent, number)
		conn.resumed = true
	case kind == kindData && s.inbox.Len()+len(data) <= window:
		s.inbox.Write(data)
	case kind == kindEnd:
		s.endErr = io.EOF
	default:
		return ErrProtocol
	}
	return nil
}
