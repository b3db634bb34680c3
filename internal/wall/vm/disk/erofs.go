package disk

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// The format is defined in the kernel's fs/erofs/erofs_fs.h. Nothing is compressed or inlined. The disk holds the
// superblock, then the files' content in the order of the archive, then the directories, and last the inodes.
const (
	// An inode's id is its offset in the inode table, in units of slotSize.
	slotSize      = 32
	longInodeSize = 64
	direntSize    = 12
)

// WriteImage writes the files of a tar archive to path as an EROFS file system, with their owners, modes and
// capabilities. If path already exists, it is kept.
func WriteImage(path string, files io.Reader) error {
	return createAtomically(path, func(file *os.File) error { return writeImage(file, files, maxImage) })
}

type destination interface {
	io.Writer
	io.WriterAt
}

// An erofs is a file system that is being written. size is the number of bytes so far.
type erofs struct {
	out         *bufio.Writer
	size, limit int64
}

// appendBlocks appends content, padded to whole blocks, and returns the number of its first block.
func (fs *erofs) appendBlocks(content io.Reader, size int64) (int64, error) {
	start := fs.size / blockSize
	padding := -size & (blockSize - 1) // This is the distance to the next multiple of blockSize.
	if size > fs.limit-fs.size {
		return 0, fmt.Errorf("the image is over %d GiB", fs.limit>>30)
	}
	fs.size += size + padding
	_, err := io.CopyN(fs.out, content, size)
	if err == nil {
		_, err = fs.out.Write(make([]byte, padding))
	}
	return start, err
}

func (fs *erofs) appendRecord(r record) (int64, error) {
	return fs.appendBlocks(strings.NewReader(string(r)), int64(len(r)))
}

// writeImage converts a tar archive to an EROFS file system. It fails if the result would exceed limit bytes.
func writeImage(to destination, files io.Reader, limit int64) error {
	// The wrapper struct hides the file's ReadFrom, which would bypass the buffer.
	fs := erofs{out: bufio.NewWriterSize(struct{ io.Writer }{to}, 256<<10), limit: limit}
	tree := inodeTree{root: newDirectory()}
	// Reserve the first block for the superblock, which is written last.
	super := make(record, 128)
	if _, err := fs.appendRecord(super); err != nil {
		return err
	}
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		n, err := tree.add(header)
		if n != nil && header.Typeflag == tar.TypeSymlink {
			n.start, err = fs.appendRecord(record(header.Linkname))
		} else if n != nil && n.size > 0 {
			n.start, err = fs.appendBlocks(archive, n.size)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", msg.Quote(header.Name), err)
		}
	}

	inodes, end := assignInodeIDs(tree.root)
	table := make(record, end*slotSize)
	for i, file := range inodes {
		if file.children != nil {
			var err error
			listing := file.listing()
			if file.start, err = fs.appendRecord(listing); err != nil {
				return err
			}
			file.size = int64(len(listing))
		}
		file.encode(table[file.id*slotSize:], i+1)
	}
	start, err := fs.appendRecord(table)
	if err := errors.Join(err, fs.out.Flush()); err != nil {
		return err
	}
	super.set(0, 4, 0xe0f5e1e2)          // magic
	super.set(12, 1, 12)                 // blkszbits
	super.set(14, 2, tree.root.id)       // root_nid
	super.set(16, 8, int64(len(inodes))) // inos
	super.set(36, 4, fs.size/blockSize)  // blocks
	super.set(40, 4, start)              // meta_blkaddr
	_, err = to.WriteAt(super, 1024)
	return err
}

// assignInodeIDs gives each inode its id and its link count. It returns the inodes in order, and the size of their
// table in slots. The inodes of one directory are adjacent.
func assignInodeIDs(root *inode) (inodes []*inode, end int64) {
	// The ids do not start at 0, because programs take inode number 0 to mean a deleted file.
	end = longInodeSize / slotSize
	add := func(n, parent *inode) {
		if n.id == 0 {
			n.id, n.parent = end, parent
			inodes = append(inodes, n)
			// The inode and its extended attributes are padded to a multiple of longInodeSize.
			end += int64(longInodeSize+len(n.xattrs)+longInodeSize-1) / longInodeSize * longInodeSize / slotSize
		}
		n.links++
		if n.children != nil {
			n.links++
		}
	}
	add(root, root)
	// The list grows during the loop, which makes this a breadth-first walk.
	for next := 0; next != len(inodes); next++ {
		dir := inodes[next]
		for _, name := range slices.Sorted(maps.Keys(dir.children)) {
			child := dir.children[name]
			add(child, dir)
			if child.children != nil {
				dir.links++
			}
		}
	}
	return inodes, end
}

// encode writes the inode to out as a struct erofs_inode_extended, followed by its extended attributes.
func (n *inode) encode(out record, serial int) {
	out.set(0, 2, 1) // This selects the extended (64-byte) form.
	if len(n.xattrs) > 0 {
		out.set(2, 2, int64(len(n.xattrs)-8)/4)
	}
	out.set(4, 2, n.mode)
	out.set(8, 8, n.size)
	out.set(16, 4, n.start)
	out.set(20, 4, int64(serial))
	out.set(24, 4, n.uid)
	out.set(28, 4, n.gid)
	out.set(32, 8, n.modified.Unix())
	out.set(40, 4, int64(n.modified.Nanosecond()))
	out.set(44, 4, n.links)
	copy(out[longInodeSize:], n.xattrs)
}

// listing returns a directory's content. Each block holds its entries in sorted order, followed by their names.
func (n *inode) listing() (all record) {
	// A file type's index in this list is its code in a directory entry.
	kinds := []int64{0, unix.S_IFREG, unix.S_IFDIR, unix.S_IFCHR, unix.S_IFBLK, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFLNK}
	entries := maps.Clone(n.children)
	entries["."], entries[".."] = n, n.parent
	for names := slices.Sorted(maps.Keys(entries)); len(names) > 0; {
		count := 0
		for used := 0; count < len(names) && used+direntSize+len(names[count]) <= blockSize; count++ {
			used += direntSize + len(names[count])
		}
		var block record
		block = append(block, make(record, count*direntSize)...)
		for i, name := range names[:count] {
			block.set(i*direntSize, 8, entries[name].id)
			block.set(i*direntSize+8, 2, int64(len(block)))
			block.set(i*direntSize+10, 1, int64(slices.Index(kinds, entries[name].mode&unix.S_IFMT)))
			block = append(block, name...)
		}
		all = append(append(all, make(record, -len(all)&(blockSize-1))...), block...)
		names = names[count:]
	}
	return all
}
