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

// Limits on an image, which may be hostile.
const (
	maxNames  = 4 << 20
	maxMemory = 1 << 30 // of names and extended attributes
	maxImage  = 256 << 30
	maxName   = 255
	maxPath   = 4095
	maxXattrs = 2048 // bytes for one file
)

type inode struct {
	mode, uid, gid, size, links int64
	// start is the first block of the content, or for a device its number.
	start    int64
	modified time.Time
	xattrs   record
	children map[string]*inode // nil unless it is a directory
	parent   *inode
	id       int64
}

// A tree is the names of an image. No link in it is followed.
type tree struct {
	root          *inode
	names, memory int
}

func newDirectory() *inode {
	return &inode{mode: unix.S_IFDIR | 0o755, modified: time.Unix(0, 0), children: map[string]*inode{}}
}

// holder returns the directory for a path, which it makes if need be, and the name in it. That is "" for the root.
func (t *tree) holder(file string) (dir *inode, name string, err error) {
	names := strings.Split(path.Clean("/" + file)[1:], "/")
	if len(file) > maxPath || strings.Contains(file, "\x00") || slices.ContainsFunc(names, func(n string) bool { return len(n) > maxName }) {
		return nil, "", errors.New("the name is too long, or not valid")
	}
	dir = t.root
	for _, name := range names[:len(names)-1] {
		if dir.children[name] == nil {
			t.put(dir, name, newDirectory())
		}
		if dir = dir.children[name]; dir.children == nil {
			return nil, "", errors.New("its parent is not a directory")
		}
	}
	return dir, names[len(names)-1], nil
}

func (t *tree) put(dir *inode, name string, n *inode) {
	dir.children[strings.Clone(name)] = n
	t.names++
	t.memory += len(name) + len(n.xattrs)
}

// add returns the new inode, whose content is still to be placed, or nil if the entry makes none.
func (t *tree) add(h *tar.Header) (*inode, error) {
	if t.names > maxNames || t.memory > maxMemory {
		return nil, fmt.Errorf("the image has over %d files, or over %d MiB of names", maxNames, maxMemory>>20)
	}
	dir, name, err := t.holder(h.Name)
	if err != nil {
		return nil, err
	}
	if h.Typeflag == tar.TypeLink {
		from, other, err := t.holder(h.Linkname)
		if err != nil || name == "" || from.children[other] == nil || from.children[other].children != nil {
			return nil, errors.New("it is a hard link to no file")
		}
		t.put(dir, name, from.children[other])
		return nil, nil
	}
	n := &inode{mode: h.Mode & 0o7777, uid: int64(h.Uid), gid: int64(h.Gid), modified: h.ModTime, xattrs: xattrs(h.PAXRecords)}
	device := h.Devminor&0xff | h.Devmajor&0xfff<<8 | h.Devminor&^0xff<<12
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		n.mode, n.size = n.mode|unix.S_IFREG, h.Size
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPath {
			return nil, errors.New("the link's target is empty or too long")
		}
		n.mode, n.size = unix.S_IFLNK|0o777, int64(len(h.Linkname))
	case tar.TypeChar:
		n.mode, n.start = n.mode|unix.S_IFCHR, device
	case tar.TypeBlock:
		n.mode, n.start = n.mode|unix.S_IFBLK, device
	case tar.TypeFifo:
		n.mode |= unix.S_IFIFO
	case tar.TypeDir:
		n.mode, n.children = n.mode|unix.S_IFDIR, map[string]*inode{}
		if name == "" {
			n.children, t.root = t.root.children, n
			return nil, nil
		} else if old := dir.children[name]; old != nil && old.children != nil {
			n.children = old.children
		}
	default:
		return nil, nil
	}
	if name == "" {
		return nil, errors.New("the root is not a directory")
	}
	t.put(dir, name, n)
	return n, nil
}

// xattrs encodes a file's capabilities and the attributes of users. Others could steer the overlay that lies on the image.
func xattrs(pax map[string]string) record {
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
