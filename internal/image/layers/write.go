package layers

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// What a finished tree's directory holds.
const (
	// RootName is the unpacked tree. All in it is the user's to read and write, and is neither setuid nor setgid.
	RootName = "root"
	// entriesName is a tar of the true headers. A regular file has no content there, but its place as Linkname.
	entriesName = "entries"
	// spoolName holds the contents, by number, until they are in the root.
	spoolName = "files"
)

// Finish writes the tree out, and returns the size of its files. Without unpack it leaves only what WriteTar needs,
// which any file system can hold, also one that ignores case.
func (t *Tree) Finish(unpack bool) (size int64, err error) {
	file, err := os.Create(filepath.Join(t.dir, entriesName))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	buffered := bufio.NewWriter(file)
	l := lister{out: tar.NewWriter(buffered), unpacked: unpack}
	if err := l.list(t.root, "."); err != nil {
		return 0, err
	}
	if err := errors.Join(l.out.Close(), buffered.Flush(), file.Close()); err != nil || !unpack {
		return l.size, err
	}
	dir, err := os.Open(t.dir)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	spool, err := os.Open(filepath.Join(t.dir, spoolName))
	if err != nil {
		return 0, err
	}
	defer spool.Close()
	if err := place(int(spool.Fd()), int(dir.Fd()), RootName, t.root); err != nil {
		return 0, err
	}
	return l.size, os.RemoveAll(spool.Name())
}

type lister struct {
	out      *tar.Writer
	unpacked bool
	size     int64
}

func (l *lister) list(n *node, name string) error {
	if len(name) > maxPath {
		return fmt.Errorf("%q: the path is too long", msg.Clip(name))
	}
	h := &tar.Header{Typeflag: n.kind, Name: name, Linkname: n.target, Mode: n.mode, Uid: n.uid, Gid: n.gid, ModTime: n.modified, PAXRecords: n.attrs}
	switch {
	case n.kind == tar.TypeDir:
		h.Name += "/"
	case n.kind != tar.TypeReg:
	case n.path != "":
		h.Typeflag, h.Linkname = tar.TypeLink, n.path
	default:
		n.path, h.Linkname = name, spoolName+"/"+n.content
		if l.size += n.size; l.unpacked {
			h.Linkname = RootName + "/" + name
		}
	}
	if err := l.out.WriteHeader(h); err != nil {
		return err
	}
	for _, child := range slices.Sorted(maps.Keys(n.children)) {
		if err := l.list(n.children[child], strings.TrimPrefix(name+"/"+child, "./")); err != nil {
			return err
		}
	}
	return nil
}

// place makes one name in a directory. Each of its calls fails on a name that exists.
func place(spool, dir int, name string, n *node) (err error) {
	switch n.kind {
	case tar.TypeReg:
		err = unix.Linkat(spool, n.content, dir, name, 0)
	case tar.TypeSymlink:
		err = unix.Symlinkat(n.target, dir, name)
	default:
		var below int
		if err = unix.Mkdirat(dir, name, 0o700); err == nil {
			below, err = unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			break
		}
		defer unix.Close(below)
		for child, node := range n.children {
			if err := place(spool, below, child, node); err != nil {
				return err
			}
		}
		err = unix.Fchmod(below, uint32(n.mode&0o1777|0o700))
	}
	if err == nil {
		when := unix.NsecToTimespec(n.modified.UnixNano())
		err = unix.UtimesNanoAt(dir, name, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return fmt.Errorf("writing %q: %w", msg.Clip(name), err)
	}
	return nil
}

// WriteTar writes a finished tree as one tar, with its true owners and modes. The root, "./", comes first, a directory
// before what it holds, and a file before the hard links to it.
func WriteTar(dir string, w io.Writer) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	file, err := root.Open(entriesName)
	if err != nil {
		return err
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(w, 256<<10)
	entries, out := tar.NewReader(bufio.NewReader(file)), tar.NewWriter(buffered)
	for {
		h, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(out.Close(), buffered.Flush())
		case err != nil:
		case h.Typeflag == tar.TypeReg:
			err = writeFile(root, h, out)
		default:
			err = out.WriteHeader(h)
		}
		if err != nil {
			return err
		}
	}
}

func writeFile(root *os.Root, h *tar.Header, out *tar.Writer) error {
	file, err := root.Open(h.Linkname)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	h.Linkname, h.Size, h.Format = "", info.Size(), tar.FormatUnknown
	if err := out.WriteHeader(h); err != nil {
		return err
	}
	_, err = io.CopyN(out, file, h.Size)
	return err
}
