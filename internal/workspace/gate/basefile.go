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

// The base is stored as a sequence of blocks, each preceded by its size and checksum. The first block holds the whole
// tree. Each later block holds one path and its new state. It is appended as soon as that state is true, so nothing is
// lost if the process is killed.
const (
	blockHeader = 8
	stateSize   = 4*8 + 2
	// minRewrite is how many bytes of later blocks must collect before the file is compacted. They must also amount
	// to a quarter of the first block.
	minRewrite = 16 << 10
)

var errDamagedBase = errors.New("the record of the copy is damaged")

// A baseFile keeps the base on disk. Its record method may be called from several goroutines.
type baseFile struct {
	path string

	mu   sync.Mutex
	file *os.File
	// treeSize is the size of the first block, and size is the total size of all complete blocks.
	treeSize, size int
	// stale says that a change is missing from the file, which must therefore be written again as a whole.
	stale bool
}

func checksum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }

// sealBlock fills in the header, for which the caller has left room at the start of block.
func sealBlock(block []byte) []byte {
	binary.LittleEndian.PutUint32(block, uint32(len(block)-blockHeader))
	binary.LittleEndian.PutUint32(block[4:], checksum(block[blockHeader:]))
	return block
}

// nextBlock splits the first block off data. ok is false if that block is incomplete or fails its checksum.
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

// appendTo appends the stored form of s, which is stateSize bytes long.
func (s state) appendTo(to []byte) []byte {
	for _, field := range [...]stamp{s.userStamp, s.copyStamp, s.extraStamp, stamp(s.inode)} {
		to = binary.LittleEndian.AppendUint64(to, uint64(field))
	}
	return binary.LittleEndian.AppendUint16(to, uint16(s.flags))
}

func decodeState(data []byte) state {
	le := binary.LittleEndian
	return state{
		userStamp:  stamp(le.Uint64(data)),
		copyStamp:  stamp(le.Uint64(data[8:])),
		extraStamp: stamp(le.Uint64(data[16:])),
		inode:      le.Uint64(data[24:]),
		flags:      flags(le.Uint16(data[32:])),
	}
}

// appendTo appends the stored form of n and of all nodes below it.
func (n *node) appendTo(to []byte) []byte {
	to = n.state.appendTo(to)
	to = binary.LittleEndian.AppendUint16(to, uint16(len(n.name)))
	to = binary.LittleEndian.AppendUint32(to, uint32(len(n.children)))
	to = append(to, n.name...)
	for _, child := range n.children {
		to = child.appendTo(to)
	}
	return to
}

// decode fills n from the start of data, and returns the rest. The names point into data, which must never change.
func (n *node) decode(data []byte, depth int) ([]byte, error) {
	const fixed = stateSize + 2 + 4 // the state, the size of the name, and the number of children
	if len(data) < fixed || depth > maxDepth+1 {
		return nil, errDamagedBase
	}
	n.state = decodeState(data)
	nameSize := int(binary.LittleEndian.Uint16(data[stateSize:]))
	count := int(binary.LittleEndian.Uint32(data[stateSize+2:]))
	data = data[fixed:]
	if nameSize > len(data) || count > len(data)/fixed {
		return nil, errDamagedBase
	}
	n.name = unsafe.String(unsafe.SliceData(data), nameSize)
	data = data[nameSize:]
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

// decodeBase reads the tree and applies the later blocks to it, up to the first block that a crash has cut short.
// It also returns the size of the first block, and the total size of the blocks that it has used.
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
		newState, path := decodeState(block), string(block[stateSize:])
		if newState == (state{}) {
			top.remove(path)
			continue
		}
		n := top.ensure(path)
		n.state = newState
		if !newState.has(flagDir) {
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

// record appends the new state of a path. The zero state removes the path. If the block cannot be appended, as before
// the first save, the file is marked as stale.
func (b *baseFile) record(path string, newState state) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size == 0 || b.stale {
		b.stale = true
		return
	}
	block := make([]byte, blockHeader, blockHeader+stateSize+len(path))
	block = sealBlock(append(newState.appendTo(block), path...))
	var err error
	if b.file == nil {
		b.file, err = os.OpenFile(b.path, os.O_WRONLY, 0)
		if err == nil {
			// This drops a block that a crash has cut short.
			err = b.file.Truncate(int64(b.size))
		}
	}
	if err == nil {
		_, err = b.file.WriteAt(block, int64(b.size))
	}
	b.size += len(block)
	b.stale = err != nil
}

// save replaces the file with a single block that holds the whole tree.
func (b *baseFile) save(top *node) error {
	data := sealBlock(top.appendTo(make([]byte, blockHeader, b.treeSize+4096)))
	if err := safefs.WriteCache(b.path, data); err != nil {
		return err
	}
	b.close()
	b.treeSize, b.size = len(data), len(data)
	b.stale = false
	return nil
}

// saveIfDue writes the whole tree if the file is stale, or has grown enough to be worth compacting.
func (b *baseFile) saveIfDue(top *node) error {
	if b.size == 0 || b.stale {
		return b.save(top)
	}
	if b.size-b.treeSize >= max(minRewrite, b.treeSize/4) {
		_ = b.save(top) // If compacting fails, the long file is still correct.
	}
	return nil
}

func (b *baseFile) close() {
	if b.file != nil {
		b.file.Close()
		b.file = nil
	}
}
