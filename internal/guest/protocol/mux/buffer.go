package mux

import "sync"

type chunk [16 << 10]byte

// A recvBuffer holds the bytes that a stream has received and that have not been read yet. An empty one holds no
// memory.
type recvBuffer struct {
	chunks []*chunk
	// The buffer holds size bytes, which begin at offset start in the first chunk.
	start, size int
}

// push appends data, taking new chunks from pool.
func (b *recvBuffer) push(pool *sync.Pool, data []byte) {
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
		b.size += n
		data = data[n:]
	}
}

// pop moves bytes from the front of the buffer to into, and returns emptied chunks to pool.
func (b *recvBuffer) pop(pool *sync.Pool, into []byte) (total int) {
	for b.size > 0 && total < len(into) {
		first := b.chunks[0]
		n := copy(into[total:], first[b.start:min(len(first), b.start+b.size)])
		total += n
		b.start += n
		b.size -= n
		if b.start == len(first) || b.size == 0 {
			pool.Put(first)
			b.chunks[0] = nil
			b.chunks = b.chunks[1:]
			b.start = 0
		}
	}
	return total
}
