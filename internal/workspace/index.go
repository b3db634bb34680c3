package workspace

import (
	"bufio"
	"encoding/binary"
	"io"
)

// maxIndex is the size of an index of some two million files.
const maxIndex = 256 << 20

// readIndex calls visit with the name and the blob's hash of each entry in git's index, in order of name,
// until it returns false or the index ends or goes wrong. gitformat-index(5) describes the format.
func readIndex(src io.Reader, hashSize int, visit func(name, hash []byte) bool) {
	const (
		statSize = 40
		extended = 0x4000
	)
	r := bufio.NewReaderSize(src, 4*maxPath)
	var header [12]byte
	if _, err := io.ReadFull(r, header[:]); err != nil || string(header[:4]) != "DIRC" {
		return
	}
	version := binary.BigEndian.Uint32(header[4:])
	if version < 2 || version > 4 {
		return
	}
	fixed := make([]byte, statSize+hashSize+2)
	var name []byte
	for range binary.BigEndian.Uint32(header[8:]) {
		if _, err := io.ReadFull(r, fixed); err != nil {
			return
		}
		size := len(fixed)
		if binary.BigEndian.Uint16(fixed[size-2:])&extended != 0 {
			size += 2
			if _, err := r.Discard(2); err != nil {
				return
			}
		}
		// Version 4 keeps the start of the name before, and says how much of its end to drop.
		drop := len(name)
		if version == 4 {
			drop = -1
			for more := true; more; {
				b, err := r.ReadByte()
				if drop = (drop+1)<<7 | int(b&0x7f); err != nil || drop > len(name) {
					return
				}
				more = b&0x80 != 0
			}
		}
		tail, err := r.ReadSlice(0)
		if err != nil {
			return
		}
		name = append(name[:len(name)-drop], tail[:len(tail)-1]...)
		if len(name) > maxPath || !visit(name, fixed[statSize:statSize+hashSize]) {
			return
		}
		if version < 4 {
			if _, err := r.Discard(-(size + len(tail)) & 7); err != nil {
				return
			}
		}
	}
}
