package disk

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// These are the limits on the size of a blank disk. A size between them is rounded down to a multiple of MinSize.
const (
	MinSize = groupBlocks * blockSize
	MaxSize = spec.MaxDiskSize
)

// The format is described in the kernel's Documentation/filesystems/ext4. Each block group starts with its two bitmaps
// and its inode table. Every group but the first and the last is marked as uninitialized, so that it takes no space on
// the host.
const (
	groupBlocks    = 8 * blockSize
	groupInodes    = 8192
	inodeSize      = 256
	groupOverhead  = 2 + groupInodes*inodeSize/blockSize
	descriptorSize = 32

	rootInode, journalInode, lostFoundInode = 2, 8, 11
)

// WriteBlank writes an empty ext4 file system with a journal to path, as a sparse file. If path already exists, it is
// kept.
func WriteBlank(path string, size int64) error {
	if size < MinSize || size > MaxSize {
		return fmt.Errorf("a disk must be between %d MiB and %d TiB", MinSize>>20, MaxSize>>40)
	}
	return createAtomically(path, func(file *os.File) error {
		fs := ext4{groups: size / MinSize, now: time.Now().Unix(), blocks: map[int64]record{}}
		fs.format()
		errs := []error{file.Truncate(fs.groups * MinSize)}
		for number, content := range fs.blocks {
			_, err := file.WriteAt(content, number*blockSize)
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
}

// An ext4 is a file system that is being built in memory.
type ext4 struct {
	groups, now int64
	uuid        [16]byte
	// blocks holds the blocks that are not all zeros, by number.
	blocks map[int64]record
}

// at returns the bytes from an offset to the end of the block that contains it. The offset counts from the start of
// block, and may reach into a later block.
func (fs *ext4) at(block, offset int64) record {
	block += offset / blockSize
	if fs.blocks[block] == nil {
		fs.blocks[block] = make(record, blockSize)
	}
	return fs.blocks[block][offset%blockSize:]
}

// format writes the root directory, lost+found, the journal, the block groups and the superblock.
func (fs *ext4) format() {
	rand.Read(fs.uuid[:])
	bitmaps := 1 + (fs.groups*descriptorSize+blockSize-1)/blockSize
	root := bitmaps + groupOverhead
	lost, journal := root+1, root+2
	journalBlocks := min(fs.groups*1024, 16384)

	inode := func(number, mode, links, start, blocks int64) {
		fields := fs.at(bitmaps+2, (number-1)*inodeSize)
		fields.set(0x00, 2, mode)
		fields.set(0x04, 4, blocks*blockSize)
		for _, at := range []int{0x08, 0x0c, 0x10} {
			fields.set(at, 4, fs.now)
		}
		fields.set(0x1a, 2, links)
		fields.set(0x1c, 4, blocks*blockSize/512)
		// The inode uses extents. Its extent header follows, with one entry out of at most four.
		fields.set(0x20, 4, 0x80000)
		fields.set(0x28, 2, 0xf30a)
		fields.set(0x2a, 2, 1)
		fields.set(0x2c, 2, 4)
		fields.set(0x38, 2, blocks)
		fields.set(0x3c, 4, start)
		fields.set(0x80, 2, 32)
	}
	inode(rootInode, 0o40755, 3, root, 1)
	inode(lostFoundInode, 0o40700, 2, lost, 1)
	inode(journalInode, 0o100600, 1, journal, journalBlocks)
	fs.writeDirectory(root, rootInode, rootInode, lostFoundInode)
	fs.writeDirectory(lost, lostFoundInode, rootInode)

	// Unlike the rest of the file system, the journal's superblock is big-endian.
	header := fs.at(journal, 0)
	for at, value := range map[int]int64{0: 0xc03b3998, 0x04: 4, 0x0c: blockSize, 0x10: journalBlocks, 0x14: 1, 0x18: 1, 0x40: 1} {
		binary.BigEndian.PutUint32(header[at:], uint32(value))
	}
	copy(header[0x30:], fs.uuid[:])

	used := journal + journalBlocks
	fs.writeGroup(0, bitmaps, used, lostFoundInode)
	for number := int64(1); number < fs.groups; number++ {
		fs.writeGroup(number, number*groupBlocks, groupOverhead, 0)
	}
	fs.writeSuperblock(used + (fs.groups-1)*groupOverhead)
}

// writeDirectory writes the entries "." and "..", and "lost+found" if it is given a third inode.
func (fs *ext4) writeDirectory(block int64, inodes ...int64) {
	const short, isDirectory = 12, 2
	for i, inode := range inodes {
		entry, name := fs.at(block, int64(i*short)), []string{".", "..", "lost+found"}[i]
		entry.set(0, 4, inode)
		entry.set(4, 2, short)
		if i == len(inodes)-1 {
			// The last entry extends to the end of the block.
			entry.set(4, 2, int64(len(entry)))
		}
		entry[6], entry[7] = byte(len(name)), isDirectory
		copy(entry[8:], name)
	}
}

// writeGroup writes a block group's descriptor, and those of its bitmaps that must be initialized. bitmaps is the
// block of the group's first bitmap.
func (fs *ext4) writeGroup(number, bitmaps, usedBlocks, usedInodes int64) {
	const noInodes, noBlocks, zeroed = 1, 2, 4
	mark := func(bitmap, from, to int64) {
		for r := fs.at(bitmap, 0); from < to; from++ {
			r[from/8] |= 1 << (from % 8)
		}
	}
	descriptor, flags := fs.at(1, number*descriptorSize), int64(noInodes|noBlocks|zeroed)
	if number == 0 || number == fs.groups-1 {
		flags &^= noBlocks
		mark(bitmaps, 0, usedBlocks)
	}
	if number == 0 {
		flags &^= noInodes
		mark(bitmaps+1, 0, usedInodes)
		mark(bitmaps+1, groupInodes, 8*blockSize)
		descriptor.set(0x10, 2, 2) // The group has two directories.
	}
	descriptor.set(0x00, 4, bitmaps)
	descriptor.set(0x04, 4, bitmaps+1)
	descriptor.set(0x08, 4, bitmaps+2)
	descriptor.set(0x0c, 2, groupBlocks-usedBlocks)
	descriptor.set(0x0e, 2, groupInodes-usedInodes)
	descriptor.set(0x12, 2, flags)
	descriptor.set(0x1c, 2, groupInodes-usedInodes)

	// The descriptor ends with a CRC-16 of the UUID, the group's number and the other fields.
	crc := uint16(0xffff)
	for _, b := range append(binary.LittleEndian.AppendUint32(fs.uuid[:], uint32(number)), descriptor[:0x1e]...) {
		crc ^= uint16(b)
		for range 8 {
			crc = crc>>1 ^ crc&1*0xa001
		}
	}
	descriptor.set(0x1e, 2, int64(crc))
}

// writeSuperblock writes the superblock of a file system in which used blocks are allocated.
func (fs *ext4) writeSuperblock(used int64) {
	super := fs.at(0, 1024)
	for _, field := range []struct {
		at, size int
		value    int64
	}{
		{0x00, 4, fs.groups * groupInodes},
		{0x04, 4, fs.groups * groupBlocks},
		{0x0c, 4, fs.groups*groupBlocks - used},
		{0x10, 4, fs.groups*groupInodes - lostFoundInode},
		{0x18, 4, 2}, {0x1c, 4, 2}, // blocks and clusters of 1024<<2 bytes
		{0x20, 4, groupBlocks}, {0x24, 4, groupBlocks}, {0x28, 4, groupInodes},
		{0x30, 4, fs.now}, {0x40, 4, fs.now}, // written, checked
		{0x36, 2, -1},     // no check after so many mounts
		{0x38, 2, 0xef53}, // the magic number
		{0x3a, 2, 1},      // clean
		{0x3c, 2, 2},      // read-only after an error
		{0x4c, 4, 1},      // the revision
		{0x54, 4, lostFoundInode}, {0x58, 2, inodeSize},
		{0x5c, 4, 0x22c}, // has_journal, ext_attr, dir_index, sparse_super2 with no copies
		{0x60, 4, 0x42},  // filetype, extent
		{0x64, 4, 0x7b},  // sparse_super, large_file, huge_file, uninit_bg, dir_nlink, extra_isize
		{0xe0, 4, journalInode},
		{0xfc, 1, 1}, {0x160, 4, 2}, // names are hashed by half MD4, unsigned
		{0x100, 4, 0xc},                // user_xattr, acl
		{0x15c, 2, 32}, {0x15e, 2, 32}, // the extra size of an inode
	} {
		super.set(field.at, field.size, field.value)
	}
	copy(super[0x68:], fs.uuid[:])
	rand.Read(super[0xec:0xfc]) // This is the seed for hashing names.
}
