package safefs

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// MaxInMemory is the size up to which Content is read at once, so that what is judged is what is written.
const MaxInMemory = 1 << 20

const blockSize = 256 << 10

// ErrChanged reports that a name no longer holds what the caller saw there.
var ErrChanged = errors.New("it was changed meanwhile")

// Content is one version of a regular file or a link.
type Content struct {
	Info
	// Data is what a link says, or all of a file of up to MaxInMemory.
	Data []byte
	// Growing says that the file has changed since the caller looked at it, so that this version may not be whole.
	Growing bool
	// file is set in place of Data.
	file *os.File
}

// Read opens what info describes. It fails with ErrChanged if something else has taken the name.
func (d *Dir) Read(name string, info Info) (*Content, error) {
	if info.IsLink() {
		target, err := d.Readlink(name)
		if IsGone(err) || errors.Is(err, unix.EINVAL) {
			err = ErrChanged
		}
		return &Content{Info: info, Data: []byte(target)}, err
	}
	fd, err := OpenAt(d.fd, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|keepAccessTime(info), 0)
	if IsGone(err) || errors.Is(err, unix.ENXIO) || errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrChanged
	} else if err != nil {
		return nil, err
	}
	now, err := statFD(fd)
	if err == nil && (!now.IsRegular() || now.Inode != info.Inode) {
		err = ErrChanged
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	c := &Content{Info: now, Growing: now != info}
	if now.Size > MaxInMemory {
		c.file = os.NewFile(uintptr(fd), name)
		return c, nil
	}
	defer unix.Close(fd)
	return c, c.load(fd)
}

func (c *Content) load(fd int) error {
	c.Data = make([]byte, c.Size)
	for done := 0; done < len(c.Data); {
		size, err := unix.Read(fd, c.Data[done:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case size == 0:
			return ErrChanged
		default:
			done += size
		}
	}
	after, err := statFD(fd)
	c.Growing = c.Growing || after != c.Info
	return err
}

// ReadPath is Stat and Read for a slash path below d. It returns nil if no file or link is there.
func (d *Dir) ReadPath(path string) (*Content, error) {
	dir, name := Split(path)
	parent, err := d.Walk(dir, false)
	if IsGone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer parent.Close()
	info, err := parent.Stat(name)
	if err != nil || !info.IsFile() {
		return nil, err
	}
	return parent.Read(name, info)
}

func statFD(fd int) (Info, error) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return InfoOf(&stat), err
}

// Close does nothing for nil.
func (c *Content) Close() {
	if c != nil && c.file != nil {
		c.file.Close()
	}
}

// InMemory reports whether Data holds all of it.
func (c *Content) InMemory() bool { return c.file == nil }

// WithData returns a regular file that has the permissions and the time of c, and other bytes.
func (c *Content) WithData(data []byte) *Content {
	info := c.Info
	info.Size = int64(len(data))
	return &Content{Info: info, Data: data}
}

// Reader reads it from the start. It is valid until Close.
func (c *Content) Reader() io.Reader {
	if c.InMemory() {
		return bytes.NewReader(c.Data)
	}
	return io.NewSectionReader(c.file, 0, c.Size)
}

// Equal reports whether both are of one type and have the same bytes. What cannot be read differs.
func (c *Content) Equal(other *Content) bool {
	if c.IsLink() != other.IsLink() {
		return false
	} else if c.InMemory() && other.InMemory() {
		return bytes.Equal(c.Data, other.Data)
	} else if c.Size != other.Size {
		return false
	}
	if c.InMemory() || other.InMemory() {
		return false
	}
	a, b := make([]byte, blockSize), make([]byte, blockSize)
	for offset := int64(0); ; offset += blockSize {
		// A file that is nearly all holes can have any size, and take no disk.
		offset = min(c.nextData(offset), other.nextData(offset))
		if offset >= c.Size {
			return true
		}
		size := min(c.Size-offset, blockSize)
		_, errA := c.file.ReadAt(a[:size], offset)
		_, errB := other.file.ReadAt(b[:size], offset)
		if errA != nil || errB != nil || !bytes.Equal(a[:size], b[:size]) {
			return false
		}
	}
}

// nextData returns the first offset from this one on that is in no hole, or the size.
func (c *Content) nextData(offset int64) int64 {
	next, err := unix.Seek(int(c.file.Fd()), offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return c.Size
	} else if err != nil {
		return offset
	}
	return next
}

// Write makes a file or a link under a name that is free, with the permissions and the time of c.
func (d *Dir) Write(name string, c *Content) error {
	if c.IsLink() {
		if err := unix.Symlinkat(string(c.Data), d.fd, name); err != nil {
			return err
		}
		return d.SetTime(name, c.Mtime)
	}
	fd, err := OpenAt(d.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(c.fill(fd), unix.Close(fd))
	if err == nil {
		err = d.SetTime(name, c.Mtime)
	}
	if err != nil {
		_ = d.Remove(name) // the first error is the one to report
	}
	return err
}

func (c *Content) fill(fd int) error {
	var err error
	if c.InMemory() {
		err = writeAt(fd, c.Data, 0)
	} else {
		err = c.copyTo(fd)
	}
	if err != nil {
		return err
	}
	// FAT and its like have no modes, and refuse to set one.
	if err := unix.Fchmod(fd, c.Perm()); !errors.Is(err, unix.EPERM) && !isUnsupported(err) {
		return err
	}
	return nil
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		size, err := unix.Pwrite(fd, data, offset)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		data, offset = data[size:], offset+int64(size)
	}
	return nil
}

// copyTo shares the blocks where the file system can, and otherwise copies all but the holes.
func (c *Content) copyTo(fd int) error {
	source := int(c.file.Fd())
	if !cloneFile(fd, source) {
		if err := c.copyData(fd); err != nil {
			return err
		}
	}
	after, err := statFD(source)
	c.Growing = c.Growing || after.Ctime != c.Ctime
	return errors.Join(err, unix.Ftruncate(fd, c.Size))
}

func (c *Content) copyData(fd int) error {
	block := make([]byte, blockSize)
	for offset := c.nextData(0); offset < c.Size; offset = c.nextData(offset) {
		size, err := c.file.ReadAt(block[:min(c.Size-offset, blockSize)], offset)
		if errors.Is(err, io.EOF) {
			return ErrChanged
		} else if err != nil {
			return err
		}
		if err := writeAt(fd, block[:size], offset); err != nil {
			return err
		}
		offset += int64(size)
	}
	return nil
}

// ReadCloser is Reader for a caller that takes c over.
func (c *Content) ReadCloser() io.ReadCloser { return contentReader{c.Reader(), c} }

type contentReader struct {
	io.Reader
	content *Content
}

func (r contentReader) Close() error {
	r.content.Close()
	return nil
}
