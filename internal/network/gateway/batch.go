package gateway

import (
	"io"
	"sync"
	"time"
)

// batchDelay is the longest that a write waits to be joined with others. Without a limit, HTTP/2 could wait forever for
// the reply to a frame that is still buffered.
const batchDelay = time.Millisecond

// A batchWriter can join small writes into large ones. It holds a buffer only during a batch. TLS writes each record
// separately, and those system calls would otherwise be the largest cost of an inspected download.
type batchWriter struct {
	dst io.Writer

	mu    sync.Mutex
	pool  *bufferPool
	buf   []byte // nil outside a batch
	timer *time.Timer
	err   error
}

// startBatch makes writes wait until the buffer is full, batchDelay has passed, or endBatch is called.
func (b *batchWriter) startBatch(pool *bufferPool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf == nil {
		b.pool = pool
		b.buf = pool.Get()[:0]
		b.timer = time.AfterFunc(batchDelay, b.endBatch)
	}
}

// endBatch writes out the buffered data and returns the buffer to its pool. The next Write returns any error.
func (b *batchWriter) endBatch() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf != nil {
		b.timer.Stop()
		b.flush()
		b.pool.Put(b.buf[:cap(b.buf)])
		b.buf = nil
	}
}

func (b *batchWriter) Write(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf == nil && b.err == nil {
		return b.dst.Write(p)
	}
	for n < len(p) && b.err == nil {
		room := min(len(p)-n, cap(b.buf)-len(b.buf))
		b.buf = append(b.buf, p[n:n+room]...)
		n += room
		if len(b.buf) == cap(b.buf) {
			b.flush()
		}
	}
	return n, b.err
}

func (b *batchWriter) flush() {
	if len(b.buf) > 0 {
		_, b.err = b.dst.Write(b.buf)
		b.buf = b.buf[:0]
	}
}
