package mux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

// connect returns a client, and what opens a stream and returns both its ends.
func connect(t testing.TB) (*Session, func() (near, far *Stream)) {
	a, b := net.Pipe()
	served := make(chan *Stream)
	client, server := Client(a), Server(b, func(s *Stream) { served <- s })
	t.Cleanup(client.Close)
	t.Cleanup(server.Close)
	return client, func() (*Stream, *Stream) {
		near, err := client.Open()
		if err != nil {
			t.Fatal(err)
		}
		return near, <-served
	}
}

type conn struct{ *Stream }

func (conn) LocalAddr() net.Addr  { return new(net.TCPAddr) }
func (conn) RemoteAddr() net.Addr { return new(net.TCPAddr) }

func TestAStreamIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, open := connect(t)
		near, far := open()
		return conn{near}, conn{far}, client.Close, nil
	})
}

func TestEachEndingIsToldAfterTheData(t *testing.T) {
	for name, c := range map[string]struct {
		end         func(*Stream)
		read, write error
	}{
		"half-close":      {func(s *Stream) { _ = s.CloseWrite() }, nil, nil},
		"close":           {func(s *Stream) { s.Close() }, nil, syscall.EPIPE},
		"reset":           {func(s *Stream) { _ = s.SetLinger(0); s.Close() }, syscall.ECONNRESET, syscall.EPIPE},
		"end, then reset": {func(s *Stream) { _ = s.CloseWrite(); _ = s.SetLinger(0); s.Close() }, nil, syscall.EPIPE},
	} {
		t.Run(name, func(t *testing.T) {
			_, open := connect(t)
			near, far := open()
			io.WriteString(far, "last words")
			if c.end(far); c.write != nil {
				<-near.Stopped()
			}
			if got, err := io.ReadAll(near); string(got) != "last words" || !errors.Is(err, c.read) {
				t.Errorf("read %q, %v", got, err)
			}
			if _, err := io.WriteString(near, "answer"); !errors.Is(err, c.write) {
				t.Errorf("the write gave %v", err)
			}
		})
	}
}

func TestStalledStreamsHoldUpNoOther(t *testing.T) {
	client, open := connect(t)
	for range 100 {
		near, far := open()
		go near.Write(make([]byte, 2*firstWindow))
		go far.Write(make([]byte, 2*firstWindow))
	}
	var all sync.WaitGroup
	var streams []*Stream
	for seed := range byte(40) {
		near, far := open()
		streams = append(streams, near)
		want := make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(want)
		all.Go(func() { io.Copy(far, far); far.Close() })
		all.Go(func() {
			sizes := rand.New(rand.NewPCG(uint64(seed), 0))
			for rest := want; len(rest) > 0; {
				n, _ := near.Write(rest[:min(len(rest), 1+sizes.IntN(1<<sizes.IntN(19)))])
				rest = rest[n:]
			}
			_ = near.CloseWrite()
		})
		all.Go(func() {
			if got, err := io.ReadAll(near); err != nil || !bytes.Equal(got, want) {
				t.Errorf("seed %d: %d bytes came back, %v", seed, len(got), err)
			}
		})
	}
	all.Wait()
	for _, s := range streams {
		s.Close()
	}
	if client.sharedUsed != 0 || len(client.streams) != 100 {
		t.Errorf("%d bytes of window and %d streams are left", client.sharedUsed, len(client.streams))
	}
}

func frame(kind byte, id, value uint32) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{kind}, id), value)
	if kind == kindData && value <= maxData {
		return append(header, make([]byte, value)...)
	}
	return header
}

// script is a peer that never reads, and says its piece once it may.
type script struct {
	io.Reader
	begin, closed chan struct{}
}

func (s script) Read(into []byte) (int, error) { <-s.begin; return s.Reader.Read(into) }
func (s script) Write([]byte) (int, error)     { <-s.closed; return 0, os.ErrClosed }
func (s script) Close() error                  { close(s.closed); return nil }

// hear opens streams 1 and 2, and returns when the peer has been heard out.
func hear(said []byte) (*Session, [2]*Stream) {
	peer := script{bytes.NewReader(said), make(chan struct{}), make(chan struct{})}
	client := Client(peer)
	first, _ := client.Open()
	second, _ := client.Open()
	close(peer.begin)
	<-client.Done()
	return client, [2]*Stream{first, second}
}

func TestAPeerThatBreaksTheRulesEndsTheSession(t *testing.T) {
	for name, c := range map[string]struct {
		said []byte
		ok   bool
	}{
		"a full window":       {frame(kindData, 1, firstWindow), true},
		"over the window":     {append(frame(kindData, 1, firstWindow), frame(kindData, 1, 1)...), false},
		"for a closed stream": {frame(kindData, 3, maxData), true},
		"a huge frame":        {frame(kindData, 3, 1<<31), false},
		"a stream of its own": {frame(kindOpen, 3, 0), false},
		"an unknown kind":     {frame('p', 1, 0), false},
	} {
		if client, _ := hear(c.said); errors.Is(client.Err(), io.EOF) != c.ok {
			t.Errorf("%s: the session ended with %v", name, client.Err())
		}
	}
}

func TestAPeerThatNeverReadsCostsBoundedMemory(t *testing.T) {
	silence, _ := io.Pipe()
	defer silence.Close()
	peer := script{silence, make(chan struct{}), make(chan struct{})}
	close(peer.begin)
	client := Client(peer)
	stream, _ := client.Open()
	_ = client.handleControl(kindCredit, stream.ID(), maxWindow)
	stream.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
	if n, err := stream.Write(make([]byte, maxWindow)); n > 3*fullQueue || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("wrote %d bytes, %v", n, err)
	}
	for range maxQueue / headerSize {
		if s, err := client.Open(); err == nil {
			s.Close()
		}
	}
	<-client.Done()
	if len(client.queue) > maxQueue+headerSize {
		t.Errorf("%d bytes are queued", len(client.queue))
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(bytes.Join([][]byte{frame(kindData, 1, 3), frame(kindCredit, 2, 1<<31), frame(kindClose, 1, 7), frame(kindClose, 1, 4)}, nil))
	f.Fuzz(func(t *testing.T, said []byte) {
		client, streams := hear(said)
		for _, s := range streams {
			if got, _ := io.ReadAll(s); len(got) > min(firstWindow, len(said)) {
				t.Errorf("%d bytes were held", len(got))
			}
			if _, err := s.Write([]byte{0}); err == nil {
				t.Error("a write outlived the session")
			}
			s.Close()
		}
		if len(client.streams) > 0 || client.sharedUsed != 0 {
			t.Errorf("%d streams and %d bytes of window are left", len(client.streams), client.sharedUsed)
		}
	})
}
