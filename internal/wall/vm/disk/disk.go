// Package disk writes the disks of a virtual machine: an [Image] that is read-only, and a [Blank] one.
// It needs no privilege and no other program, and the host never reads what a guest has written to one.
package disk

import (
	"errors"
	"os"
	"path/filepath"
)

const blockSize = 4096

// A record is a structure on a disk.
type record []byte

// set writes a little-endian integer of that many bytes.
func (r record) set(at, size int, value int64) {
	for i := range size {
		r[at+i] = byte(value >> (8 * i))
	}
}

// create makes a file whole or not at all.
func create(path string, fill func(*os.File) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	// A link replaces nothing, so a disk that is in use stays.
	if err = os.Link(file.Name(), path); errors.Is(err, os.ErrExist) {
		return nil
	} else if err != nil {
		return os.Rename(file.Name(), path) // not every file system has links
	}
	return nil
}
