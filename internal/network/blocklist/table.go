package blocklist

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"math/bits"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// A compiled list is: magic, a CRC-32 of all that follows it, the header's length, the header in JSON,
// and a hash table with linear probing. Numbers are little-endian.
//
// A slot holds 60 bits of a name's hash and its kinds, or zero. The names are left out, since an entry that
// matches is a suffix of the name asked about. With a million entries, about one lookup in 10^12 meets
// another name's hash. The seed is random, so nobody who lacks the file can pick such a name.
const (
	magic     = "paddock list 1\n\x00"
	checkedAt = len(magic) + 4
	headerAt  = checkedAt + 4
	slotSize  = 8
)

type header struct {
	Seed    uint64 `json:"seed"`
	Names   int    `json:"names"`
	Skipped int    `json:"skipped"`
	ETag    string `json:"etag"`
	// Modified is the server's Last-Modified, for those that give no ETag.
	Modified string `json:"modified"`
}

// A table is a compiled list.
type table struct {
	header
	slots   []byte
	fetched time.Time
}

// step adds a byte to an FNV-1a hash. Names are hashed from their end, so one pass gives every suffix.
func step(hash uint64, c byte) uint64 { return (hash ^ uint64(c)) * 0x100000001b3 }

// key spreads a hash over the high bits, which pick the slot, and clears those of the kinds.
func key(hash uint64) uint64 { return (hash ^ hash>>32) * 0x9e3779b97f4a7c15 &^ uint64(kindMask) }

// find returns the slot that holds a key, or else the free one where it belongs. A full table has none.
func find(slots []byte, key uint64) (slot []byte, k kind) {
	n := uint64(len(slots) / slotSize)
	i, _ := bits.Mul64(key, n)
	for range n {
		slot = slots[i*slotSize:]
		if v := binary.LittleEndian.Uint64(slot); v == 0 || v&^uint64(kindMask) == key {
			return slot, kind(v) & kindMask
		}
		if i++; i == n {
			i = 0
		}
	}
	return nil, 0
}

// compile turns the text of a list into its file. It fills in the rest of h.
func compile(r io.Reader, h header) ([]byte, error) {
	var seed [8]byte
	_, _ = rand.Read(seed[:]) // it never fails
	h.Seed = binary.LittleEndian.Uint64(seed[:])
	var entries []uint64
	var err error
	h.Skipped, err = parse(r, func(name string, k kind) {
		hash := h.Seed
		for i := len(name) - 1; i >= 0; i-- {
			hash = step(hash, name[i])
		}
		entries = append(entries, key(hash)|uint64(k))
	})
	if err != nil {
		return nil, err
	}
	slots := make([]byte, (len(entries)*3/2+1)*slotSize)
	for _, entry := range entries {
		slot, had := find(slots, entry&^uint64(kindMask))
		if had&(denyAll|denyBelow) == 0 && kind(entry)&(denyAll|denyBelow) != 0 {
			h.Names++
		}
		binary.LittleEndian.PutUint64(slot, entry|uint64(had))
	}
	encoded, err := json.Marshal(h)
	file := binary.LittleEndian.AppendUint32([]byte(magic+"crc."), uint32(len(encoded))) //nolint:gosec // response headers are bounded
	file = append(append(file, encoded...), slots...)
	binary.LittleEndian.PutUint32(file[len(magic):], crc32.ChecksumIEEE(file[checkedAt:]))
	return file, err
}

var errDamaged = errors.New("the saved copy is damaged")

// read checks all of a file, since a flipped bit would quietly let a name through.
func read(file []byte) (*table, error) {
	if len(file) < headerAt || string(file[:len(magic)]) != magic ||
		binary.LittleEndian.Uint32(file[len(magic):]) != crc32.ChecksumIEEE(file[checkedAt:]) {
		return nil, errDamaged
	}
	size, rest := int(binary.LittleEndian.Uint32(file[checkedAt:])), file[headerAt:]
	var t table
	if size > len(rest) || json.Unmarshal(rest[:size], &t.header) != nil {
		return nil, errDamaged
	}
	t.slots = rest[size:]
	return &t, nil
}

// open maps a file for as long as the table is in use. Files are only ever replaced whole, by renaming.
// The time of a file is when the server last vouched for it.
func open(path string) (*table, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	} else if info.Size() == 0 {
		return nil, errDamaged
	}
	file, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	t, err := read(file)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(file))
	}
	t.fetched = info.ModTime()
	runtime.AddCleanup(t, func(file []byte) { _ = unix.Munmap(file) }, file)
	return t, nil
}

// A list is a table as one source asked for it.
type list struct {
	*table
	name, origin string
}

// Match implements policy.List. As in Adblock, an exception beats every entry of its list, however long.
func (l list) Match(name string) (rule policy.Rule, found bool) {
	defer runtime.KeepAlive(l.table)
	hash := l.Seed
	for i := len(name) - 1; i >= 0; i-- {
		if hash = step(hash, name[i]); i > 0 && name[i-1] != '.' {
			continue
		}
		_, k := find(l.slots, key(hash))
		if i == 0 {
			k &= denyAll | exceptAll
		}
		if k&(exceptAll|exceptBelow) != 0 {
			return policy.Rule{}, false
		} else if k != 0 {
			rule, found = policy.Entry(name[i:], k&denyAll == 0), true
			rule.List, rule.Origin = l.name, l.origin
		}
	}
	return rule, found
}
