package checkpoint

import (
	"os"

	"golang.org/x/sys/unix"
)

// clone makes out share the blocks of src until either is written, where the file system can.
func clone(out, src *os.File) bool { return unix.IoctlFileClone(int(out.Fd()), int(src.Fd())) == nil }

// syncAll waits until the file system that holds path is on the disk.
func syncAll(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
