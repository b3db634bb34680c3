package safefs

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// The files that are not read.
var (
	ErrIrregular = errors.New("not a regular file")
	ErrTooLarge  = errors.New("too large")
)

// An Opener is os.OpenFile, or for a tree that a sandbox can write the OpenFile of its os.Root.
type Opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// OpenRegular opens a file of at most limit bytes, and returns its size. It does not wait on a FIFO.
func OpenRegular(open Opener, name string, limit int64) (*os.File, int64, error) {
	file, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		err = ErrIrregular
	case info.Size() > limit:
		err = tooLarge(limit)
	default:
		return file, info.Size(), nil
	}
	file.Close()
	return nil, 0, err
}

// ReadFile returns the content of a file of at most limit bytes.
func ReadFile(open Opener, name string, limit int64) ([]byte, error) {
	file, size, err := OpenRegular(open, name, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if size, err = content.ReadFrom(io.LimitReader(file, limit+1)); size > limit { // it has grown
		return nil, tooLarge(limit)
	}
	return content.Bytes(), err
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w: over %g MiB", ErrTooLarge, float64(limit)/(1<<20))
}

// ReplaceFile writes a file below root whole or not at all, with its parents, and waits for the disk.
func ReplaceFile(root *os.Root, name string, content []byte) error {
	return replace(root, name, content, (*os.File).Sync)
}

// WriteCache is ReplaceFile for a file of paddock's own that can be made again, so it does not wait for the disk.
func WriteCache[T string | []byte](path string, content T) error {
	dir, name := filepath.Split(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return replace(root, name, []byte(content), func(*os.File) error { return nil })
}

func replace(root *os.Root, name string, content []byte, settle func(*os.File) error) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	// A sandbox may have left anything at the file's own name, but cannot guess this one.
	fresh := name + ".new-" + rand.Text()[:8]
	file, err := root.OpenFile(fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, settle(file), file.Close()); err == nil {
		err = root.Rename(fresh, name)
	}
	if err != nil {
		_ = root.Remove(fresh) // the first error is the one to report
	}
	return err
}
