package disk

import (
	"archive/tar"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// These limits apply to an image, which may be hostile.
const (
	maxNames = 4 << 20
	// maxMemory limits the total size of names and extended attributes.
	maxMemory = 1 << 30
	maxImage  = 256 << 30
	maxName   = 255
	maxPath   = 4095
	// maxXattrs limits the extended attributes of one file, in bytes.
	maxXattrs = 2048
)

// An inode is one file of the image.
type inode struct {
	mode, uid, gid, size, links int64
	// start is the first block of the content. For a device, it is the device number.
	start    int64
	modified time.Time
	xattrs   record
	// children is nil unless the inode is a directory.
	children map[string]*inode
	parent   *inode
	id       int64
}

// An inodeTree is the directory tree of an image. Its methods never follow symlinks.
type inodeTree struct {
	root          *inode
	names, memory int
}

func newDirectory() *inode {
	return &inode{mode: unix.S_IFDIR | 0o755, modified: time.Unix(0, 0), children: map[string]*inode{}}
}

// parentDir returns the directory that contains file, and the file's name in it. It creates missing directories. For
// the root, the name is "".
func (t *inodeTree) parentDir(file string) (dir *inode, name string, err error) {
	names := strings.Split(path.Clean("/" + file)[1:], "/")
	hasLongName := slices.ContainsFunc(names, func(name string) bool { return len(name) > maxName })
	if len(file) > maxPath || hasLongName || strings.Contains(file, "\x00") {
		return nil, "", errors.New("the name is too long, or not valid")
	}
	dir = t.root
	for _, name := range names[:len(names)-1] {
		if dir.children[name] == nil {
			t.link(dir, name, newDirectory())
		}
		dir = dir.children[name]
		if dir.children == nil {
			return nil, "", errors.New("its parent is not a directory")
		}
	}
	return dir, names[len(names)-1], nil
}

// link gives n a name in dir, and counts it toward the limits.
func (t *inodeTree) link(dir *inode, name string, n *inode) {
	dir.children[strings.Clone(name)] = n
	t.names++
	t.memory += len(name) + len(n.xattrs)
}

// add adds one entry of the archive. It returns the new inode, whose content the caller must still write, or nil if
// the entry needs no new inode.
func (t *inodeTree) add(header *tar.Header) (*inode, error) {
	if t.names > maxNames || t.memory > maxMemory {
		return nil, fmt.Errorf("the image has over %d files, or over %d MiB of names", maxNames, maxMemory>>20)
	}
	dir, name, err := t.parentDir(header.Name)
	if err != nil {
		return nil, err
	}
	if header.Typeflag == tar.TypeLink {
		from, other, err := t.parentDir(header.Linkname)
		if err != nil || name == "" || from.children[other] == nil || from.children[other].children != nil {
			return nil, errors.New("it is a hard link to no file")
		}
		t.link(dir, name, from.children[other])
		return nil, nil
	}
	file := &inode{mode: header.Mode & 0o7777, uid: int64(header.Uid), gid: int64(header.Gid), modified: header.ModTime, xattrs: encodeXattrs(header.PAXRecords)}
	// This is Linux's 32-bit encoding of a device number.
	device := header.Devminor&0xff | header.Devmajor&0xfff<<8 | header.Devminor&^0xff<<12
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		file.mode, file.size = file.mode|unix.S_IFREG, header.Size
	case tar.TypeSymlink:
		if header.Linkname == "" || len(header.Linkname) > maxPath {
			return nil, errors.New("the link's target is empty or too long")
		}
		file.mode, file.size = unix.S_IFLNK|0o777, int64(len(header.Linkname))
	case tar.TypeChar:
		file.mode, file.start = file.mode|unix.S_IFCHR, device
	case tar.TypeBlock:
		file.mode, file.start = file.mode|unix.S_IFBLK, device
	case tar.TypeFifo:
		file.mode |= unix.S_IFIFO
	case tar.TypeDir:
		file.mode, file.children = file.mode|unix.S_IFDIR, map[string]*inode{}
		if name == "" {
			file.children, t.root = t.root.children, file
			return nil, nil
		}
		if old := dir.children[name]; old != nil && old.children != nil {
			file.children = old.children
		}
	default:
		return nil, nil
	}
	if name == "" {
		return nil, errors.New("the root is not a directory")
	}
	t.link(dir, name, file)
	return file, nil
}

// encodeXattrs encodes a file's capabilities and its user.* attributes. It drops all other attributes, because they
// could control the overlay that is mounted on top of the image.
func encodeXattrs(pax map[string]string) record {
	const headerSize, user, security = 12, 1, 6
	var all record
	for _, key := range slices.Sorted(maps.Keys(pax)) {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.user.")
		value, space := pax[key], byte(user)
		if key == "SCHILY.xattr.security.capability" {
			name, space, ok = "capability", security, true
		}
		if !ok || name == "" || len(name) > maxName || len(all)+len(name)+len(value) > maxXattrs {
			continue
		}
		all = append(all, make(record, max(headerSize-len(all), 0))...)
		all = append(all, byte(len(name)), space, byte(len(value)), byte(len(value)>>8))
		all = append(all, name+value...)
		all = append(all, make(record, -len(all)&3)...)
	}
	return all
}
