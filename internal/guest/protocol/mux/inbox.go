package mux

import "sync"

type chunk [16 << 10]byte

// An inbox holds bytes that have come and are not yet read. An empty one holds no memory.
type inbox struct {
	chunks []*chunk
	// The bytes begin at start in the first chunk.
	start, size int
}

func (b *inbox) push(pool *sync.Pool, data []byte) {
	for len(data) > 0 {
		at := (b.start + b.size) % len(chunk{})
		if at == 0 {
			fresh, ok := pool.Get().(*chunk)
			if !ok {
				fresh = new(chunk)
			}
			b.chunks = append(b.chunks, fresh)
		}
		n := copy(b.chunks[len(b.chunks)-1][at:], data)
		b.size, data = b.size+n, data[n:]
	}
}

func (b *inbox) pop(pool *sync.Pool, into []byte) (total int) {
	for b.size > 0 && total < len(into) {
		first := b.chunks[0]
		n := copy(into[total:], first[b.start:min(len(first), b.start+b.size)])
		total, b.start, b.size = total+n, b.start+n, b.size-n
		if b.start == len(first) || b.size == 0 {
			pool.Put(first)
			b.chunks[0] = nil
			b.chunks, b.start = b.chunks[1:], 0
		}
	}
	return total
}
