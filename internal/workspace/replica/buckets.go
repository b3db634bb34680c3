package replica

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// buckets summarise a listing. Each path belongs to one bucket, which is the XOR of the hashes of its entries. The two
// ends compare their buckets, and send only the entries of those that differ.
type buckets []digest

func (w *wire) readBuckets() buckets {
	b := make(buckets, max(w.readCount(maxEntries), 1))
	for i := range b {
		w.readBytes(b[i][:])
	}
	return b
}

func (b buckets) empty() bool {
	return !slices.ContainsFunc(b, func(sum digest) bool { return sum != digest{} })
}

func (b buckets) indexOf(path string) int {
	h := uint32(2166136261) // FNV-1a
	for i := range len(path) {
		h = (h ^ uint32(path[i])) * 16777619
	}
	return int(h % uint32(len(b)))
}

// hashBuckets summarises a listing in count buckets.
func hashBuckets(entries listing, count int) buckets {
	sums := make(buckets, count)
	var record []byte
	for path, item := range entries {
		record = append(append(append(record[:0], byte(item.kind), byte(item.mode), byte(item.mode>>8)), item.sum[:]...), path...)
		if item.mtime != 0 {
			record = binary.AppendVarint(record, item.mtime)
		}
		sum := &sums[sums.indexOf(path)]
		for i, c := range sha256.Sum256(record) {
			sum[i] ^= c
		}
	}
	return sums
}
