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

// The layout is that of the kernel's fs/erofs/erofs_fs.h, with nothing compressed or inline:
// the superblock, then the files as they come, the directories, and the inodes.
const (
	slotSize      = 32 // an inode's id is its position, in these
	longInodeSize = 64
	direntSize    = 12
)

// Image writes the files of a tar as an EROFS file system, with their owners, modes and capabilities.
// A file that is there already is kept.
func Image(path string, files io.Reader) error {
	return create(path, func(file *os.File) error { return writeImage(file, files, maxImage) })
}

type destination interface {
	io.Writer
	io.WriterAt
}

type erofs struct {
	out         *bufio.Writer
	size, limit int64
}

// place appends content in whole blocks, and returns the first.
func (fs *erofs) place(content io.Reader, size int64) (int64, error) {
	start, padding := fs.size/blockSize, -size&(blockSize-1)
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

func (fs *erofs) placeRecord(r record) (int64, error) {
	return fs.place(strings.NewReader(string(r)), int64(len(r)))
}

func writeImage(to destination, files io.Reader, limit int64) error {
	// Hiding the file's ReadFrom keeps the buffer in use.
	fs, t := erofs{out: bufio.NewWriterSize(struct{ io.Writer }{to}, 256<<10), limit: limit}, tree{root: newDirectory()}
	super := make(record, 128)
	if _, err := fs.placeRecord(super); err != nil {
		return err
	}
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		n, err := t.add(header)
		if n != nil && header.Typeflag == tar.TypeSymlink {
			n.start, err = fs.placeRecord(record(header.Linkname))
		} else if n != nil && n.size > 0 {
			n.start, err = fs.place(archive, n.size)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", msg.Quote(header.Name), err)
		}
	}

	inodes, end := number(t.root)
	table := make(record, end*slotSize)
	for i, n := range inodes {
		if n.children != nil {
			var err error
			listing := n.listing()
			if n.start, err = fs.placeRecord(listing); err != nil {
				return err
			}
			n.size = int64(len(listing))
		}
		n.encode(table[n.id*slotSize:], i+1)
	}
	start, err := fs.placeRecord(table)
	if err := errors.Join(err, fs.out.Flush()); err != nil {
		return err
	}
	super.set(0, 4, 0xe0f5e1e2)
	super.set(12, 1, 12) // blocks of 1<<12 bytes
	super.set(14, 2, t.root.id)
	super.set(16, 8, int64(len(inodes)))
	super.set(36, 4, fs.size/blockSize)
	super.set(40, 4, start)
	_, err = to.WriteAt(super, 1024)
	return err
}

// number gives each inode its id and its count of links. Those of one directory lie together.
func number(root *inode) (inodes []*inode, end int64) {
	end = longInodeSize / slotSize // programs take an inode number of 0 for a deleted file
	add := func(n, parent *inode) {
		if n.id == 0 {
			n.id, n.parent, inodes = end, parent, append(inodes, n)
			end += int64(longInodeSize+len(n.xattrs)+longInodeSize-1) / longInodeSize * longInodeSize / slotSize
		}
		if n.links++; n.children != nil {
			n.links++
		}
	}
	add(root, root)
	for next := 0; next != len(inodes); next++ { // the list grows on the way
		dir := inodes[next]
		for _, name := range slices.Sorted(maps.Keys(dir.children)) {
			if add(dir.children[name], dir); dir.children[name].children != nil {
				dir.links++
			}
		}
	}
	return inodes, end
}

func (n *inode) encode(r record, serial int) {
	r.set(0, 2, 1) // the long form
	if len(n.xattrs) > 0 {
		r.set(2, 2, int64(len(n.xattrs)-8)/4)
	}
	r.set(4, 2, n.mode)
	r.set(8, 8, n.size)
	r.set(16, 4, n.start)
	r.set(20, 4, int64(serial))
	r.set(24, 4, n.uid)
	r.set(28, 4, n.gid)
	r.set(32, 8, n.modified.Unix())
	r.set(40, 4, int64(n.modified.Nanosecond()))
	r.set(44, 4, n.links)
	copy(r[longInodeSize:], n.xattrs)
}

// listing returns a directory's content. Each block has its entries, in order, and then their names.
func (n *inode) listing() (all record) {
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
