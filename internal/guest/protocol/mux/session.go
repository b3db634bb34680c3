// Package mux carries many streams over one, each with the manners of a TCP connection: deadlines,
// half-close, resets, and a window of its own, so that a stalled reader stalls nobody else.
//
// The client trusts nothing. It alone opens streams, no frame makes it answer or start a goroutine,
// and it buffers no more than firstWindow for each stream and sharedWindow for all together.
// There are no timeouts: either side may stand still for long, and one that is gone shows as the end of the stream.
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

// A frame is a kind, a stream's id and a value. Only data has a body.
const (
	headerSize = 9

	kindOpen   = 'o' // the value is 1 for a stream of Attach
	kindData   = 'd' // the value is the body's length
	kindCredit = 'c' // the value is how many more bytes may be sent
	kindShut   = 's' // the value is a shut
)

const (
	maxData = 64 << 10
	// A stream's window grows from firstWindow to maxWindow while its reader keeps up. The growth comes out of sharedWindow.
	firstWindow  = 32 << 10
	maxWindow    = 2 << 20
	sharedWindow = 64 << 20
	// Data waits while the queue to the peer holds fullQueue. Other frames cannot wait, and end the session at maxQueue.
	fullQueue = 256 << 10
	maxQueue  = 4 << 20
	// lastWords is how long the peer is still heard after a write to it has failed.
	lastWords = time.Second
)

// A Session is one end of a byte stream that carries Streams.
type Session struct {
	conn   io.ReadWriteCloser
	serve  func(*Stream) // nil on the client
	done   chan struct{}
	chunks sync.Pool

	// mu guards the streams too.
	mu      sync.Mutex
	err     error
	streams map[uint32]*Stream
	lastID  uint32
	lent    int // of sharedWindow
	queue   []byte
	queued  sync.Cond
	// line holds the writers that wait for room in the queue.
	line []*Stream
}

// Client takes over conn as the end that opens streams.
func Client(conn io.ReadWriteCloser) *Session { return Server(conn, nil) }

// Server takes over conn, and calls serve in a goroutine for each stream that the client has opened with Open.
func Server(conn io.ReadWriteCloser, serve func(*Stream)) *Session {
	s := &Session{conn: conn, serve: serve, done: make(chan struct{}), streams: map[uint32]*Stream{}}
	s.queued.L = &s.mu
	go func() { s.end(s.receive()) }()
	go s.send()
	return s
}

// Open starts a stream. It does not wait for the server.
func (s *Session) Open() (*Stream, error) { return s.open(0) }

// Attach starts a stream that the server finds with Sibling, once a later stream has told it the ID.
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
	s.put(kindOpen, s.lastID, attached)
	return s.add(s.lastID), nil
}

// Done is closed when the session ends. What its streams have received can still be read.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session has ended.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close ends the session, and drops what is not yet sent.
func (s *Session) Close() { s.end(net.ErrClosed) }

func (s *Session) end(cause error) {
	s.mu.Lock()
	first := s.err == nil
	if first {
		s.err = cause
		close(s.done)
		s.queued.Signal()
		for _, stream := range s.streams {
			stream.hear(aborted | stopped)
		}
	}
	s.mu.Unlock()
	if first {
		_ = s.conn.Close()
	}
}

// put queues a header. The caller holds mu.
func (s *Session) put(kind byte, id, value uint32) {
	switch {
	case s.err != nil || len(s.queue) > maxQueue:
		return
	case len(s.queue)+headerSize > maxQueue:
		go s.end(errors.New("the peer sends, but does not read"))
	}
	s.queue = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(append(s.queue, kind), id), value)
	s.queued.Signal()
}

// send leaves a failure for receive to report: the peer's last words may be on their way.
func (s *Session) send() {
	var batch []byte
	for {
		s.mu.Lock()
		for len(s.queue) == 0 && s.err == nil {
			s.queued.Wait()
		}
		batch, s.queue = s.queue, batch[:0]
		s.callNext()
		over := s.err != nil
		s.mu.Unlock()
		if over {
			return
		}
		if _, err := s.conn.Write(batch); err != nil {
			s.endSoon(err)
			return
		}
	}
}

func (s *Session) endSoon(cause error) {
	select {
	case <-s.done:
	case <-time.After(lastWords):
		s.end(cause)
	}
}

func (s *Session) callNext() {
	if len(s.line) > 0 && len(s.queue) < fullQueue {
		s.line[0].writable.Signal()
	}
}

func (s *Session) receive() error {
	r := bufio.NewReaderSize(s.conn, 2*maxData)
	var header [headerSize]byte
	for {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		kind, id, value := header[0], binary.BigEndian.Uint32(header[1:]), binary.BigEndian.Uint32(header[5:])
		var err error
		if kind == kindData {
			err = s.receiveData(r, id, value)
		} else {
			err = s.obey(kind, id, value)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) receiveData(r *bufio.Reader, id, size uint32) error {
	if size > maxData {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxData)
	}
	for left := int(size); left > 0; {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		part, _ := r.Peek(min(left, r.Buffered()))
		if err := s.deliver(id, part); err != nil {
			return err
		}
		_, _ = r.Discard(len(part))
		left -= len(part)
	}
	return nil
}

func (s *Session) deliver(id uint32, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch stream := s.streams[id]; {
	case stream == nil || stream.said&stopped != 0 || stream.heard&(ended|aborted) != 0:
	case len(data) > stream.window-stream.inbox.size-stream.owed:
		return errors.New("the peer sent more than its window")
	default:
		stream.inbox.push(&s.chunks, data)
		stream.readable.Signal()
	}
	return nil
}

// obey passes over frames for a stream that is closed here: they may have been on their way.
func (s *Session) obey(kind byte, id, value uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch stream := s.streams[id]; {
	case s.err != nil:
		return s.err
	case kind == kindOpen && s.serve != nil && stream == nil:
		if stream = s.add(id); value == 0 {
			go s.serve(stream)
		}
	case kind != kindCredit && kind != kindShut:
		return fmt.Errorf("an unexpected frame of kind %#x", kind)
	case stream == nil:
	case kind == kindCredit:
		stream.credit = min(stream.credit+int(min(value, maxWindow)), maxWindow)
		stream.writable.Signal()
	default:
		stream.hear(shut(value))
	}
	return nil
}
