package reconnect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// brittle breaks after it has been given so many bytes, in the middle of a write.
type brittle struct {
	net.Conn
	left int
}

func (b *brittle) Write(data []byte) (int, error) {
	n, err := b.Conn.Write(data[:min(len(data), b.left)])
	if b.left -= n; b.left == 0 {
		b.Close()
	}
	return n, err
}

func TestNothingIsLostOrDoubledWhereverTheTransportBreaks(t *testing.T) {
	for seed := range byte(4) {
		want := make([]byte, 2*window+12345)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(want)
		near, far := New(time.Hour), New(time.Hour)
		var all sync.WaitGroup
		all.Go(func() { io.Copy(far, far) })
		all.Go(func() { near.Write(want) })
		breaks := 0
		all.Go(func() {
			sizes := rand.New(rand.NewPCG(uint64(seed), 0))
			for ; ; breaks++ {
				a, b := net.Pipe()
				farDone := make(chan error)
				left := 1 + sizes.IntN(1<<sizes.IntN(21))
				go func() { farDone <- far.Run(&brittle{b, left}) }()
				if err := near.Run(&brittle{a, 1 + sizes.IntN(1<<20)}); <-farDone == nil || errors.Is(err, ErrProtocol) {
					return
				}
			}
		})
		got := make([]byte, len(want))
		_, err := io.ReadFull(near, got)
		near.Close()
		if all.Wait(); err != nil || !bytes.Equal(got, want) || breaks < 10 {
			t.Errorf("seed %d: after %d breaks the echo differs, %v", seed, breaks, err)
		}
	}
}

func TestOnlyASilentTransportIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := New(time.Second), New(time.Second)
		mute, other := net.Pipe()
		go io.Copy(io.Discard, other)
		if io.WriteString(near, "hello"); near.Run(mute) == nil {
			t.Error("silence was no error")
		}
		a, b := net.Pipe()
		go func() {
			time.Sleep(time.Hour)
			near.Close()
		}()
		go far.Run(b) //nolint:errcheck // the read tells
		if err := near.Run(a); err != nil {
			t.Errorf("an idle transport ended with %v", err)
		}
		if got, err := io.ReadAll(far); string(got) != "hello" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func frame(kind byte, number uint64) []byte {
	header := binary.BigEndian.AppendUint64([]byte{kind}, number)
	if kind == kindData && number <= maxData {
		return append(header, make([]byte, number)...)
	}
	return header
}

// hear has a stream that has written five bytes listen to a peer.
func hear(said []byte) (*Stream, error) {
	s := New(time.Hour)
	io.WriteString(s, "hello")
	return s, s.Run(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(bytes.NewReader(said)), io.Discard})
}

func TestAPeerThatBreaksTheRulesFailsTheStream(t *testing.T) {
	for name, c := range map[string]struct {
		said []byte
		ok   bool
	}{
		"read all":         {frame(kindAck, 5), true},
		"read too much":    {frame(kindAck, 6), false},
		"took a read back": {append(frame(kindAck, 5), frame(kindAck, 4)...), false},
		"a full window":    {bytes.Repeat(frame(kindData, maxData), window/maxData), true},
		"over the window":  {bytes.Repeat(frame(kindData, maxData), window/maxData+1), false},
		"a huge frame":     {frame(kindData, 1<<63), false},
		"an unknown kind":  {frame('x', 0), false},
	} {
		if _, err := hear(c.said); errors.Is(err, ErrProtocol) == c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(bytes.Join([][]byte{frame(kindAck, 2), frame(kindData, 3), frame(kindAck, 5), frame(kindEnd, 0)}, nil))
	f.Fuzz(func(t *testing.T, said []byte) {
		s, _ := hear(said)
		s.Fail(io.ErrUnexpectedEOF)
		if got, _ := io.ReadAll(s); len(got) > len(said) || int(s.acked)+s.unacked.Len() != 5 {
			t.Errorf("%d bytes came, %d are confirmed and %d kept", len(got), s.acked, s.unacked.Len())
		}
	})
}
