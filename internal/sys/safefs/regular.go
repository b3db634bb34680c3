package safefs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// OpenRegular and ReadFile refuse a file with these errors.
var (
	ErrIrregular = errors.New("not a regular file")
	ErrTooLarge  = errors.New("too large")
)

// An Opener is os.OpenFile, or the OpenFile method of an os.Root for a directory that a sandbox can write.
type Opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// OpenRegular opens a regular file of at most limit bytes, and also returns its size. It does not block on a FIFO.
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
		err = tooLargeError(limit)
	default:
		return file, info.Size(), nil
	}
	file.Close()
	return nil, 0, err
}

// ReadFile returns the content of a regular file of at most limit bytes.
func ReadFile(open Opener, name string, limit int64) ([]byte, error) {
	file, size, err := OpenRegular(open, name, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	// The file may have grown since it was opened.
	size, err = content.ReadFrom(io.LimitReader(file, limit+1))
	if size > limit {
		return nil, tooLargeError(limit)
	}
	return content.Bytes(), err
}

func tooLargeError(limit int64) error {
	return fmt.Errorf("%w: over %g MiB", ErrTooLarge, float64(limit)/(1<<20))
}
