// Package mux multiplexes many streams over one byte stream. Each behaves like a TCP connection, with deadlines,
// half-close and resets. Each has its own flow-control window, so a stalled reader blocks no other stream. Start
// reading at [Client] and [Server].
//
// The client does not trust the server. Only the client opens streams, no frame makes it reply or start a goroutine,
// and it buffers at most firstWindow for each stream plus sharedWindow for all streams together. There are no timeouts,
// because either side may be paused for a long time. A peer that is gone shows as the end of the byte stream.
package mux

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"
)

// A frame's header holds a kind byte, a 32-bit stream ID and a 32-bit value. Only data frames have a body.
const (
	headerSize = 9

	kindOpen   = 'o' // The value is 1 for a stream from Attach, and otherwise 0.
	kindData   = 'd' // The value is the length of the body.
	kindCredit = 'c' // The value is how many more bytes may be sent.
	kindClose  = 's' // The value is a set of closeFlags.
)

const (
	maxData = 64 << 10
	// A stream's window grows from firstWindow to maxWindow while its reader keeps up. The growth of all streams
	// together is limited to sharedWindow.
	firstWindow  = 32 << 10
	maxWindow    = 2 << 20
	sharedWindow = 64 << 20
	// Writers of data wait while the send queue holds fullQueue bytes. Other frames cannot wait, so the session ends if
	// the queue reaches maxQueue.
	fullQueue = 256 << 10
	maxQueue  = 4 << 20
	// drainTimeout is how long the session keeps reading from the peer after a write has failed.
	drainTimeout = time.Second
)

// A Session is one end of a byte stream that carries Streams.
type Session struct {
	conn   io.ReadWriteCloser
	serve  func(*Stream) // It is nil on the client.
	done   chan struct{}
	chunks sync.Pool

	// mu guards the fields below, and the state of every Stream.
	mu         sync.Mutex
	err        error
	streams    map[uint32]*Stream
	lastID     uint32
	sharedUsed int // This much of sharedWindow has been given to streams.
	queue      []byte
	queued     sync.Cond
	// waiters holds the streams that are waiting for room in the queue, in order of arrival.
	waiters []*Stream
}

// Client returns a Session that owns conn and opens streams.
func Client(conn io.ReadWriteCloser) *Session { return Server(conn, nil) }

// Server returns a Session that owns conn. It calls serve in a new goroutine for each stream that the client starts
// with Open.
func Server(conn io.ReadWriteCloser, serve func(*Stream)) *Session {
	s := &Session{conn: conn, serve: serve, done: make(chan struct{}), streams: map[uint32]*Stream{}}
	s.queued.L = &s.mu
	go func() { s.end(s.receiveLoop()) }()
	go s.sendLoop()
	return s
}

// Open starts a stream. It does not wait for the server.
func (s *Session) Open() (*Stream, error) { return s.open(0) }

// Attach starts a stream for which the server does not call serve. The server finds it with Sibling, after a later
// stream has told it the ID.
func (s *Session) Attach() (*Stream, error) { return s.open(1) }

func (s *Session) open(attached uint32) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	if s.lastID == math.MaxUint32 {
		return nil, errors.New("every stream id has been used")
	}
	s.lastID++
	s.queueHeader(kindOpen, s.lastID, attached)
	return s.addStream(s.lastID), nil
}

// Done returns a channel that is closed when the session ends. Data that its streams have already received can still be
// read.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns the reason why the session ended, or nil while it is running.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close ends the session, and drops any data that has not been sent yet.
func (s *Session) Close() { s.end(net.ErrClosed) }

// end ends the session and resets its streams. Only the first call has an effect.
func (s *Session) end(cause error) {
	s.mu.Lock()
	first := s.err == nil
	if first {
		s.err = cause
		close(s.done)
		s.queued.Signal()
		for _, stream := range s.streams {
			stream.applyPeerFlags(sendAborted | readStopped)
		}
	}
	s.mu.Unlock()
	if first {
		_ = s.conn.Close()
	}
}

// queueHeader adds a frame header to the send queue. The caller must hold mu.
func (s *Session) queueHeader(kind byte, id, value uint32) {
	switch {
	case s.err != nil || len(s.queue) > maxQueue:
		return
	case len(s.queue)+headerSize > maxQueue:
		go s.end(errors.New("the peer sends, but does not read"))
	}
	s.queue = append(s.queue, kind)
	s.queue = binary.BigEndian.AppendUint32(s.queue, id)
	s.queue = binary.BigEndian.AppendUint32(s.queue, value)
	s.queued.Signal()
}

// sendLoop writes the queue to the peer until the session ends or a write fails.
func (s *Session) sendLoop() {
	var batch []byte
	for {
		s.mu.Lock()
		for len(s.queue) == 0 && s.err == nil {
			s.queued.Wait()
		}
		batch, s.queue = s.queue, batch[:0]
		s.wakeNextWriter()
		closed := s.err != nil
		s.mu.Unlock()
		if closed {
			return
		}
		if _, err := s.conn.Write(batch); err != nil {
			s.endAfterDrain(err)
			return
		}
	}
}

// endAfterDrain ends the session after a failed write. It first gives receiveLoop time to end the session itself,
// because the peer's last frames may still be on their way.
func (s *Session) endAfterDrain(cause error) {
	select {
	case <-s.done:
	case <-time.After(drainTimeout):
		s.end(cause)
	}
}

// wakeNextWriter wakes the first waiting stream if the queue has room. The caller must hold mu.
func (s *Session) wakeNextWriter() {
	if len(s.waiters) > 0 && len(s.queue) < fullQueue {
		s.waiters[0].writable.Signal()
	}
}

// receiveLoop handles the peer's frames, and returns the error that ends the session.
func (s *Session) receiveLoop() error {
	reader := bufio.NewReaderSize(s.conn, 2*maxData)
	var header [headerSize]byte
	for {
		if _, err := io.ReadFull(reader, header[:]); err != nil {
			return err
		}
		kind := header[0]
		id := binary.BigEndian.Uint32(header[1:])
		value := binary.BigEndian.Uint32(header[5:])
		var err error
		if kind == kindData {
			err = s.receiveData(reader, id, value)
		} else {
			err = s.handleControl(kind, id, value)
		}
		if err != nil {
			return err
		}
	}
}

// receiveData delivers the body of a data frame straight from the reader's buffer, as it arrives.
func (s *Session) receiveData(reader *bufio.Reader, id, size uint32) error {
	if size > maxData {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxData)
	}
	for left := int(size); left > 0; {
		if _, err := reader.Peek(1); err != nil {
			return err
		}
		part, _ := reader.Peek(min(left, reader.Buffered()))
		if err := s.deliver(id, part); err != nil {
			return err
		}
		_, _ = reader.Discard(len(part))
		left -= len(part)
	}
	return nil
}

// deliver adds data to a stream's receive buffer. It drops data for a stream that is closed in that direction.
func (s *Session) deliver(id uint32, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case stream == nil || stream.localFlags&readStopped != 0 || stream.peerFlags&(sendDone|sendAborted) != 0:
	case len(data) > stream.window-stream.received.size-stream.unacked:
		return errors.New("the peer sent more than its window")
	default:
		stream.received.push(&s.chunks, data)
		stream.readable.Signal()
	}
	return nil
}

// handleControl handles any frame other than data. It ignores frames for a stream that is closed at this end, because
// the peer may have sent them before it learned of that.
func (s *Session) handleControl(kind byte, id, value uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case s.err != nil:
		return s.err
	case kind == kindOpen && s.serve != nil && stream == nil:
		stream = s.addStream(id)
		if value == 0 {
			go s.serve(stream)
		}
	case kind != kindCredit && kind != kindClose:
		return fmt.Errorf("an unexpected frame of kind %#x", kind)
	case stream == nil:
	case kind == kindCredit:
		stream.credit = min(stream.credit+int(min(value, maxWindow)), maxWindow)
		stream.writable.Signal()
	default:
		stream.applyPeerFlags(closeFlags(value))
	}
	return nil
}
