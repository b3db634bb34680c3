package workspace

import (
	"bufio"
	"encoding/binary"
	"io"
)

// maxIndex is the size of an index of some two million files.
const maxIndex = 256 << 20

// An indexEntry is valid until the next one is read.
type indexEntry struct {
	name, hash []byte
	// gitlink marks a directory that is another repository.
	gitlink bool
	// mode and flags are as stored. The flags hold the stage.
	mode, flags []byte
}

// readIndex calls visit with each entry in git's index, in order of name, until it returns false or the index ends
// or goes wrong. It reports whether it came to the end. gitformat-index(5) describes the format.
func readIndex(src io.Reader, hashSize int, visit func(indexEntry) bool) (whole bool) {
	const (
		statSize      = 40
		extended      = 0x4000
		nameSize      = 0x0fff
		modeAt        = 24
		kind, gitlink = 0o170000, 0o160000
	)
	r := bufio.NewReaderSize(src, 4*maxPath)
	var header [12]byte
	if _, err := io.ReadFull(r, header[:]); err != nil || string(header[:4]) != "DIRC" {
		return false
	}
	version := binary.BigEndian.Uint32(header[4:])
	if version < 2 || version > 4 {
		return false
	}
	fixed := make([]byte, statSize+hashSize+2)
	var name []byte
	for range binary.BigEndian.Uint32(header[8:]) {
		if _, err := io.ReadFull(r, fixed); err != nil {
			return false
		}
		size := len(fixed)
		flags := binary.BigEndian.Uint16(fixed[size-2:])
		if flags&extended != 0 {
			size += 2
			if _, err := r.Discard(2); err != nil {
				return false
			}
		}
		// Version 4 keeps the start of the name before, and says how much of its end to drop.
		drop := len(name)
		if version == 4 {
			drop = -1
			for more := true; more; {
				b, err := r.ReadByte()
				if drop = (drop+1)<<7 | int(b&0x7f); err != nil || drop > len(name) {
					return false
				}
				more = b&0x80 != 0
			}
		}
		tail, err := r.ReadSlice(0)
		if err != nil {
			return false
		}
		name = append(name[:len(name)-drop], tail[:len(tail)-1]...)
		// git goes by the size in the flags. If that differs, it reads other entries than these.
		if len(name) > maxPath || min(len(name), nameSize) != int(flags&nameSize) ||
			!visit(indexEntry{
				name, fixed[statSize : statSize+hashSize], binary.BigEndian.Uint32(fixed[modeAt:])&kind == gitlink,
				fixed[modeAt : modeAt+4], fixed[statSize+hashSize:],
			}) {
			return false
		}
		if version < 4 {
			if _, err := r.Discard(-(size + len(tail)) & 7); err != nil {
				return false
			}
		}
	}
	return true
}
