package gateway

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestBatchKeepsEveryByteInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := rand.NewChaCha8([32]byte{1})
		random := rand.New(source)
		var got, want bytes.Buffer
		var pool bufferPool
		b := batchWriter{dst: &got}
		for range 500 {
			switch random.IntN(6) {
			case 0, 1:
				b.startBatch(&pool)
				continue
			case 2:
				b.endBatch()
			case 3:
				time.Sleep(batchDelay)
				synctest.Wait()
			default:
				p := make([]byte, random.IntN(1<<random.IntN(18)))
				_, _ = source.Read(p)
				want.Write(p)
				if n, err := b.Write(p); n != len(p) || err != nil {
					t.Fatalf("wrote %d of %d: %v", n, len(p), err)
				}
				continue
			}
			if !bytes.Equal(got.Bytes(), want.Bytes()) || b.buf != nil {
				t.Fatal("something is still held")
			}
			got.Reset()
			want.Reset()
		}
	})
}

func TestBatchJoinsWritesAndKeepsTheirError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes []string
		b := batchWriter{dst: writerFunc(func(p []byte) (int, error) {
			writes = append(writes, string(p))
			return 0, io.ErrClosedPipe
		})}
		b.startBatch(new(bufferPool))
		b.Write([]byte("one "))
		b.Write([]byte("two"))
		b.endBatch()
		if _, err := b.Write([]byte("three")); !errors.Is(err, io.ErrClosedPipe) || len(writes) != 1 || writes[0] != "one two" {
			t.Errorf("wrote %q, and then: %v", writes, err)
		}
	})
}
