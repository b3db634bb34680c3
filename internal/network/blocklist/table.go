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

// A compiled list consists of the magic string, a CRC-32 of everything after the CRC, the length of the header, the
// header as JSON, and a hash table with linear probing. Numbers are little-endian.
//
// A slot holds 60 bits of a name's hash and the name's entryKind, or zero if it is free. The names themselves are not
// stored, because a matching entry is always a suffix of the name being looked up. With a million entries, about one
// lookup in 10^12 collides with the hash of another name. The seed is random, so nobody can construct such a collision
// without reading the file.
const (
	magic         = "paddock list 1\n\x00"
	checksumStart = len(magic) + 4
	headerAt      = checksumStart + 4
	slotSize      = 8
)

type header struct {
	Seed    uint64 `json:"seed"`
	Names   int    `json:"names"`
	Skipped int    `json:"skipped"`
	ETag    string `json:"etag"`
	// Modified is the Last-Modified header, which is used for servers that send no ETag.
	Modified string `json:"modified"`
}

// A table is a compiled list.
type table struct {
	header
	slots   []byte
	fetched time.Time
}

// hashByte adds a byte to an FNV-1a hash. Names are hashed from right to left, so one pass yields the hash of every
// suffix.
func hashByte(hash uint64, c byte) uint64 { return (hash ^ uint64(c)) * 0x100000001b3 }

// slotKey mixes a hash into the high bits, which select the slot, and clears the low bits, which hold the entryKind.
func slotKey(hash uint64) uint64 { return (hash ^ hash>>32) * 0x9e3779b97f4a7c15 &^ uint64(kindMask) }

// findSlot returns the slot that holds key, or else the free slot where key belongs. It returns nil if the table is
// full.
func findSlot(slots []byte, key uint64) (slot []byte, k entryKind) {
	slotCount := uint64(len(slots) / slotSize)
	i, _ := bits.Mul64(key, slotCount)
	for range slotCount {
		slot = slots[i*slotSize:]
		if v := binary.LittleEndian.Uint64(slot); v == 0 || v&^uint64(kindMask) == key {
			return slot, entryKind(v) & kindMask
		}
		i++
		if i == slotCount {
			i = 0
		}
	}
	return nil, 0
}

// compile turns the text of a list into the compiled format. The caller sets the ETag and Modified fields of head, and
// compile fills in the others.
func compile(r io.Reader, head header) ([]byte, error) {
	var seed [8]byte
	_, _ = rand.Read(seed[:]) // rand.Read never fails.
	head.Seed = binary.LittleEndian.Uint64(seed[:])
	var entries []uint64
	var err error
	head.Skipped, err = parse(r, func(name string, k entryKind) {
		hash := head.Seed
		for i := len(name) - 1; i >= 0; i-- {
			hash = hashByte(hash, name[i])
		}
		entries = append(entries, slotKey(hash)|uint64(k))
	})
	if err != nil {
		return nil, err
	}
	slots := make([]byte, (len(entries)*3/2+1)*slotSize)
	for _, entry := range entries {
		slot, had := findSlot(slots, entry&^uint64(kindMask))
		if had&(denyAll|denyBelow) == 0 && entryKind(entry)&(denyAll|denyBelow) != 0 {
			head.Names++
		}
		binary.LittleEndian.PutUint64(slot, entry|uint64(had))
	}
	encoded, err := json.Marshal(head)
	file := binary.LittleEndian.AppendUint32([]byte(magic+"crc."), uint32(len(encoded))) //nolint:gosec // response headers are bounded
	file = append(append(file, encoded...), slots...)
	binary.LittleEndian.PutUint32(file[len(magic):], crc32.ChecksumIEEE(file[checksumStart:]))
	return file, err
}

var errDamaged = errors.New("the saved copy is damaged")

// parseTable parses a compiled list. It verifies the checksum of the whole file, because a flipped bit would silently
// let a name through.
func parseTable(file []byte) (*table, error) {
	if len(file) < headerAt || string(file[:len(magic)]) != magic ||
		binary.LittleEndian.Uint32(file[len(magic):]) != crc32.ChecksumIEEE(file[checksumStart:]) {
		return nil, errDamaged
	}
	size, rest := int(binary.LittleEndian.Uint32(file[checksumStart:])), file[headerAt:]
	var t table
	if size > len(rest) || json.Unmarshal(rest[:size], &t.header) != nil {
		return nil, errDamaged
	}
	t.slots = rest[size:]
	return &t, nil
}

// openTable maps a compiled list into memory until the table is garbage collected. That is safe because the files are
// only ever replaced by renaming. A file's modification time is when the server last sent or confirmed the list.
func openTable(path string) (*table, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, errDamaged
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	t, err := parseTable(mapped)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(mapped))
	}
	t.fetched = info.ModTime()
	runtime.AddCleanup(t, func(mapped []byte) { _ = unix.Munmap(mapped) }, mapped)
	return t, nil
}

// A list is a table together with the address and origin that verdicts show for it.
type list struct {
	*table
	name, origin string
}

// Match implements [policy.List]. As in Adblock, an exception overrides every entry of the same list, even a more
// specific one.
func (l list) Match(name string) (rule policy.Rule, found bool) {
	defer runtime.KeepAlive(l.table)
	hash := l.Seed
	for i := len(name) - 1; i >= 0; i-- {
		hash = hashByte(hash, name[i])
		if i > 0 && name[i-1] != '.' {
			continue // The suffix does not start at a label.
		}
		_, kind := findSlot(l.slots, slotKey(hash))
		if i == 0 {
			kind &= denyAll | exceptAll
		}
		if kind&(exceptAll|exceptBelow) != 0 {
			return policy.Rule{}, false
		}
		if kind != 0 {
			rule, found = policy.ListEntry(name[i:], kind&denyAll == 0), true
			rule.List, rule.Origin = l.name, l.origin
		}
	}
	return rule, found
}
