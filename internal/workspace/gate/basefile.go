package gate

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"sync"
	"unsafe"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// The base is stored as a row of blocks, each with its size and checksum in front. The first holds the whole tree. Each
// later one holds a path and its new state, and is written as soon as that is true, so that a kill loses nothing.
const (
	blockHeader = 8
	stateSize   = 4*8 + 2
	// minRewrite is how many bytes of later blocks it takes before the file is written anew, if they are also a quarter of it.
	minRewrite = 16 << 10
)

var errDamagedBase = errors.New("the record of the copy is damaged")

// A baseFile keeps the base on disk. Its record method may be called from several goroutines.
type baseFile struct {
	path string

	mu   sync.Mutex
	file *os.File
	// treeSize and size are the bytes of the first block, and of all that are whole.
	treeSize, size int
	// behind says that the file lacks a change.
	behind bool
}

func checksum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }

func seal(block []byte) []byte {
	binary.LittleEndian.PutUint32(block, uint32(len(block)-blockHeader))
	binary.LittleEndian.PutUint32(block[4:], checksum(block[blockHeader:]))
	return block
}

func nextBlock(data []byte) (block, rest []byte, ok bool) {
	if len(data) < blockHeader {
		return nil, nil, false
	}
	size := uint64(binary.LittleEndian.Uint32(data))
	if size > uint64(len(data)-blockHeader) {
		return nil, nil, false
	}
	block, rest = data[blockHeader:blockHeader+size], data[blockHeader+size:]
	return block, rest, checksum(block) == binary.LittleEndian.Uint32(data[4:])
}

func (s state) append(to []byte) []byte {
	for _, field := range [...]stamp{s.user, s.copy, s.listed, stamp(s.inode)} {
		to = binary.LittleEndian.AppendUint64(to, uint64(field))
	}
	return binary.LittleEndian.AppendUint16(to, uint16(s.flags))
}

func decodeState(data []byte) state {
	le := binary.LittleEndian
	return state{stamp(le.Uint64(data)), stamp(le.Uint64(data[8:])), stamp(le.Uint64(data[16:])), le.Uint64(data[24:]), flags(le.Uint16(data[32:]))}
}

func (n *node) append(to []byte) []byte {
	to = n.state.append(to)
	to = binary.LittleEndian.AppendUint16(to, uint16(len(n.name)))
	to = binary.LittleEndian.AppendUint32(to, uint32(len(n.children)))
	to = append(to, n.name...)
	for _, child := range n.children {
		to = child.append(to)
	}
	return to
}

// decode fills n from the start of data, and returns the rest. The names point into data, which must never change.
func (n *node) decode(data []byte, depth int) ([]byte, error) {
	const fixed = stateSize + 2 + 4
	if len(data) < fixed || depth > maxDepth+1 {
		return nil, errDamagedBase
	}
	n.state = decodeState(data)
	nameSize, count := int(binary.LittleEndian.Uint16(data[stateSize:])), int(binary.LittleEndian.Uint32(data[stateSize+2:]))
	data = data[fixed:]
	if nameSize > len(data) || count > len(data)/fixed {
		return nil, errDamagedBase
	}
	n.name, data = unsafe.String(unsafe.SliceData(data), nameSize), data[nameSize:]
	if count == 0 {
		return data, nil
	}
	children := make([]node, count)
	n.children = make([]*node, count)
	for i := range children {
		var err error
		if data, err = children[i].decode(data, depth+1); err != nil {
			return nil, err
		}
		n.children[i] = &children[i]
	}
	return data, nil
}

// decodeBase also returns the size of the first block, and of all up to one that a crash has cut short.
func decodeBase(data []byte) (top *node, treeSize, size int, err error) {
	block, rest, ok := nextBlock(data)
	if !ok {
		return nil, 0, 0, errDamagedBase
	}
	top = &node{}
	if _, err := top.decode(block, 0); err != nil {
		return nil, 0, 0, err
	}
	treeSize = len(data) - len(rest)
	for {
		size = len(data) - len(rest)
		block, rest, ok = nextBlock(rest)
		if !ok || len(block) < stateSize || len(block) > stateSize+maxPath {
			return top, treeSize, size, nil
		}
		s, path := decodeState(block), string(block[stateSize:])
		if s == (state{}) {
			top.remove(path)
			continue
		}
		n := top.make(path)
		n.state = s
		if !s.has(isDir) {
			n.children = nil
		}
	}
}

func (b *baseFile) load() (*node, error) {
	data, err := os.ReadFile(b.path)
	if err != nil {
		return nil, err
	}
	top, treeSize, size, err := decodeBase(data)
	b.treeSize, b.size = treeSize, size
	return top, err
}

// record notes the state of a path. The zero state removes it. Until the first save there is nothing to add to.
func (b *baseFile) record(path string, s state) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size == 0 || b.behind {
		b.behind = true
		return
	}
	block := seal(append(s.append(make([]byte, blockHeader, blockHeader+stateSize+len(path))), path...))
	var err error
	if b.file == nil {
		b.file, err = os.OpenFile(b.path, os.O_WRONLY, 0)
		if err == nil {
			err = b.file.Truncate(int64(b.size))
		}
	}
	if err == nil {
		_, err = b.file.WriteAt(block, int64(b.size))
	}
	b.size, b.behind = b.size+len(block), err != nil
}

// save writes the whole tree.
func (b *baseFile) save(top *node) error {
	data := seal(top.append(make([]byte, blockHeader, b.treeSize+4096)))
	if err := safefs.WriteCache(b.path, data); err != nil {
		return err
	}
	b.close()
	b.treeSize, b.size, b.behind = len(data), len(data), false
	return nil
}

// saveIfDue writes the whole tree if the file lacks a change, or has grown long.
func (b *baseFile) saveIfDue(top *node) error {
	if b.size == 0 || b.behind {
		return b.save(top)
	}
	if b.size-b.treeSize >= max(minRewrite, b.treeSize/4) {
		_ = b.save(top) // the long file is just as true
	}
	return nil
}

func (b *baseFile) close() {
	if b.file != nil {
		b.file.Close()
		b.file = nil
	}
}
