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

// The directory of a finished tree holds these names.
const (
	// RootName is the unpacked tree. The user can read and write everything in it, and nothing in it is setuid or
	// setgid.
	RootName = "root"
	// entriesName is a tar archive of the original headers. A regular file has no content there. Its Linkname says
	// where the content is.
	entriesName = "entries"
	// spoolName holds the files' contents under numeric names, until they are linked into the root.
	spoolName = "files"
)

// Finish writes the tree to disk, and returns the total size of its files. If unpack is false, it writes only what
// WriteTar needs, which any file system can hold, even a case-insensitive one.
func (t *Tree) Finish(unpack bool) (size int64, err error) {
	file, err := os.Create(filepath.Join(t.dir, entriesName))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	buffered := bufio.NewWriter(file)
	writer := entryWriter{out: tar.NewWriter(buffered), unpacked: unpack}
	if err := writer.write(t.root, "."); err != nil {
		return 0, err
	}
	if err := errors.Join(writer.out.Close(), buffered.Flush(), file.Close()); err != nil {
		return writer.size, err
	}
	if !unpack {
		return writer.size, nil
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
	if err := createNode(int(spool.Fd()), int(dir.Fd()), RootName, t.root); err != nil {
		return 0, err
	}
	return writer.size, os.RemoveAll(spool.Name())
}

// An entryWriter writes the archive entriesName, and adds up the sizes of the files.
type entryWriter struct {
	out      *tar.Writer
	unpacked bool
	size     int64
}

// write adds n and everything below it, sorted by name.
func (w *entryWriter) write(n *node, name string) error {
	if len(name) > maxPath {
		return fmt.Errorf("%q: the path is too long", msg.Clip(name))
	}
	header := &tar.Header{Typeflag: n.kind, Name: name, Linkname: n.target, Mode: n.mode, Uid: n.uid, Gid: n.gid, ModTime: n.modified, PAXRecords: n.attrs}
	switch {
	case n.kind == tar.TypeDir:
		header.Name += "/"
	case n.kind != tar.TypeReg:
	case n.path != "":
		header.Typeflag, header.Linkname = tar.TypeLink, n.path
	default:
		n.path = name
		w.size += n.size
		header.Linkname = spoolName + "/" + n.content
		if w.unpacked {
			header.Linkname = RootName + "/" + name
		}
	}
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	for _, child := range slices.Sorted(maps.Keys(n.children)) {
		if err := w.write(n.children[child], strings.TrimPrefix(name+"/"+child, "./")); err != nil {
			return err
		}
	}
	return nil
}

// createNode creates n and everything below it as name in dir. Each system call that it uses to create a name fails if
// the name exists.
func createNode(spool, dir int, name string, n *node) (err error) {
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
			if err := createNode(spool, below, child, node); err != nil {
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

// WriteTar writes a finished tree as one tar archive, with its original owners and modes. The root, "./", comes first.
// A directory comes before its contents, and a file comes before the hard links to it.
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
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(out.Close(), buffered.Flush())
		case err != nil:
		case header.Typeflag == tar.TypeReg:
			err = writeFile(root, header, out)
		default:
			err = out.WriteHeader(header)
		}
		if err != nil {
			return err
		}
	}
}

// writeFile adds a regular file to out, with the content that header.Linkname points to.
func writeFile(root *os.Root, header *tar.Header, out *tar.Writer) error {
	file, err := root.Open(header.Linkname)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header.Linkname = ""
	header.Size = info.Size()
	header.Format = tar.FormatUnknown
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(out, file, header.Size)
	return err
}
