package replica

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// buckets sums up a listing in parts, so that only the parts that differ need be sent.
type buckets []digest

func (w *wire) buckets() buckets {
	b := make(buckets, max(w.count(maxEntries), 1))
	for i := range b {
		w.bytes(b[i][:])
	}
	return b
}

func (b buckets) empty() bool {
	return !slices.ContainsFunc(b, func(sum digest) bool { return sum != digest{} })
}

func (b buckets) of(path string) int {
	h := uint32(2166136261) // FNV-1a
	for i := range len(path) {
		h = (h ^ uint32(path[i])) * 16777619
	}
	return int(h % uint32(len(b)))
}

func sumUp(l listing, n int) buckets {
	b := make(buckets, n)
	var record []byte
	for path, e := range l {
		record = append(append(append(record[:0], byte(e.kind), byte(e.mode), byte(e.mode>>8)), e.sum[:]...), path...)
		if e.mtime != 0 {
			record = binary.AppendVarint(record, e.mtime)
		}
		sum := &b[b.of(path)]
		for i, c := range sha256.Sum256(record) {
			sum[i] ^= c
		}
	}
	return b
}
