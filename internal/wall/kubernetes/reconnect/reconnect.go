// Package reconnect makes one unbroken byte stream out of transports that break. Each end keeps what it has
// written until the other has read it, and sends it again over the next transport. Start at [Stream.Carry].
//
// The peer is not trusted: an end holds at most window bytes each way, and sends nothing in answer to a frame.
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

// A frame is a kind and a number.
const (
	headerSize = 9

	// kindRead counts the bytes that have been read. It is the first frame, where it says from which byte to go on, and the heartbeat.
	kindRead = 'r'
	kindData = 'd' // the number is the length of what follows
	kindEnd  = 'e'
)

const (
	window  = 4 << 20
	maxData = 64 << 10
	// silentBeats is how many heartbeats may be missed before a transport counts as broken.
	silentBeats = 4
)

// ErrProtocol reports a peer that has broken the rules. The Stream has then failed.
var ErrProtocol = errors.New("the peer does not keep to the protocol")

// A Stream waits, in Read and Write, while it has no transport.
type Stream struct {
	beat time.Duration

	mu      sync.Mutex
	changed sync.Cond
	// kept is what has been written, from byte number confirmed on. inbox is what has come, from byte number read on.
	kept, inbox     bytes.Buffer
	confirmed, read uint64
	closed          bool
	// over is io.EOF once the peer has closed, or else the reason for which the Stream has failed.
	over    error
	heard   time.Time
	current *leg
}

// A leg is one transport's turn.
type leg struct {
	transport io.ReadWriteCloser
	// greeted is set once the peer has said where to go on.
	greeted bool
	// sent is the number of the next byte to send, and told the last count of read bytes that was sent.
	sent, told uint64
	due        bool // a kindRead
	saidEnd    bool
}

// New returns one end. Both must have the same beat, the time between heartbeats.
func New(beat time.Duration) *Stream {
	s := &Stream{beat: beat, heard: time.Now()}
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
			if s.read += uint64(n); s.current != nil && s.read-s.current.told >= window/8 {
				s.current.due = true
				s.changed.Broadcast()
			}
			return n, nil
		case s.over != nil:
			return 0, s.over
		}
	}
}

func (s *Stream) Write(data []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(data) {
		switch room := window - s.kept.Len(); {
		case s.closed || s.over != nil:
			return written, net.ErrClosed
		case room == 0:
			s.changed.Wait()
		default:
			n, _ := s.kept.Write(data[written:min(len(data), written+room)])
			written += n
			s.changed.Broadcast()
		}
	}
	return written, nil
}

// Close has the peer read the end, after all that was written. It does not wait for that: Carry does.
func (s *Stream) Close() error {
	s.change(func() { s.closed = true })
	return nil
}

// Fail gives up, and has Read return cause.
func (s *Stream) Fail(cause error) {
	s.change(func() {
		if s.over == nil {
			s.over = cause
		}
	})
}

// Heard returns when the peer was last heard.
func (s *Stream) Heard() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard
}

func (s *Stream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.changed.Broadcast()
}

// Carry runs the stream over a transport, in place of any earlier one, and then closes the transport, which must
// interrupt its reads. It returns nil if either end has closed the stream, and otherwise why the transport is of no more use.
func (s *Stream) Carry(transport io.ReadWriteCloser) error {
	l := &leg{transport: transport, due: true}
	s.change(func() {
		// The peer sends again all that has not been read.
		if s.current = l; s.over == nil {
			s.inbox.Reset()
		}
	})
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		s.send(l)
	}()
	received := make(chan error, 1)
	go func() { received <- s.receive(l) }()
	err := s.watch(l, sent, received)
	if errors.Is(err, ErrProtocol) {
		s.Fail(err)
	}
	_ = transport.Close()
	s.change(func() {
		if s.current == l {
			s.current = nil
		}
		if s.closed || errors.Is(s.over, io.EOF) {
			err = nil
		} else if s.over != nil {
			err = s.over
		}
	})
	return err
}

// watch counts beats, not time, so that a process that has stood still does not take the peer for silent.
func (s *Stream) watch(l *leg, sent <-chan struct{}, received <-chan error) error {
	ticker := time.NewTicker(s.beat)
	defer ticker.Stop()
	var last time.Time
	for silent := 0; silent < silentBeats; silent++ {
		select {
		case err := <-received:
			return err
		case <-sent:
			return errors.New("the transport was given up")
		case <-ticker.C:
			s.change(func() {
				if l.due = true; s.heard != last {
					last, silent = s.heard, -1
				}
			})
		}
	}
	return fmt.Errorf("nothing came for %v", silentBeats*s.beat)
}

// send returns when the leg is over. A write that fails is left for receive to find, after the peer's last words.
func (s *Stream) send(l *leg) {
	var frames []byte
	for broken := false; ; {
		s.mu.Lock()
		for frames = frames[:0]; s.current == l && s.over == nil; s.changed.Wait() {
			if frames = s.next(l, frames[:0]); len(frames) > 0 && !broken {
				break
			}
		}
		over := s.current != l || s.over != nil
		s.mu.Unlock()
		if over {
			return
		}
		_, err := l.transport.Write(frames)
		broken = err != nil
	}
}

// next appends the frames that are due.
func (s *Stream) next(l *leg, frames []byte) []byte {
	if l.due {
		frames = binary.BigEndian.AppendUint64(append(frames, kindRead), s.read)
		l.due, l.told = false, s.read
	}
	if !l.greeted {
		return frames
	}
	if unsent := s.kept.Bytes()[l.sent-s.confirmed:]; len(unsent) > 0 {
		unsent = unsent[:min(len(unsent), maxData)]
		l.sent += uint64(len(unsent))
		return append(binary.BigEndian.AppendUint64(append(frames, kindData), uint64(len(unsent))), unsent...)
	}
	if s.closed && !l.saidEnd {
		frames, l.saidEnd = binary.BigEndian.AppendUint64(append(frames, kindEnd), 0), true
	}
	return frames
}

func (s *Stream) receive(l *leg) error {
	r := bufio.NewReaderSize(l.transport, headerSize+maxData)
	for {
		header, err := r.Peek(headerSize)
		if err != nil {
			return err
		}
		kind, number, size := header[0], binary.BigEndian.Uint64(header[1:]), headerSize
		if kind == kindData {
			if number > maxData {
				return ErrProtocol
			}
			size += int(number)
		}
		frame, err := r.Peek(size)
		if err != nil {
			return err
		}
		if s.change(func() { err = s.take(l, kind, number, frame[headerSize:]) }); err != nil {
			return err
		}
		_, _ = r.Discard(size)
	}
}

func (s *Stream) take(l *leg, kind byte, number uint64, data []byte) error {
	if s.current != l || s.over != nil {
		return net.ErrClosed
	}
	s.heard = time.Now()
	most := l.sent
	if !l.greeted {
		most = s.confirmed + uint64(s.kept.Len())
	}
	switch {
	case kind == kindRead && s.confirmed <= number && number <= most:
		s.kept.Next(int(number - s.confirmed))
		s.confirmed, l.sent, l.greeted = number, max(l.sent, number), true
	case kind == kindData && s.inbox.Len()+len(data) <= window:
		s.inbox.Write(data)
	case kind == kindEnd:
		s.over = io.EOF
	default:
		return ErrProtocol
	}
	return nil
}
