package gateway

import (
	"io"
	"sync"
	"time"
)

// batchDelay is the longest that a write waits for others. Without it, HTTP/2 could wait for an answer to what is still held.
const batchDelay = time.Millisecond

// A batchWriter can join writes, and has a buffer only while it does.
// TLS writes each record by itself, and those system calls would be the largest cost of an inspected download.
type batchWriter struct {
	dst io.Writer

	mu    sync.Mutex
	pool  *bufferPool
	buf   []byte // nil unless writes are held
	timer *time.Timer
	err   error
}

// hold lets writes wait for a full buffer, for batchDelay, or for release.
func (b *batchWriter) hold(pool *bufferPool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf == nil {
		b.pool, b.buf, b.timer = pool, pool.Get()[:0], time.AfterFunc(batchDelay, b.release)
	}
}

// release returns when all that was held is written. An error is left for the next Write.
func (b *batchWriter) release() {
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
		b.buf, n = append(b.buf, p[n:n+room]...), n+room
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
