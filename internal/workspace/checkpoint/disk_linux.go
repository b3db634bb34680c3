package checkpoint

import (
	"os"

	"golang.org/x/sys/unix"
)

// clone makes out a copy-on-write clone of src, and reports whether the file system supports that.
func clone(out, src *os.File) bool { return unix.IoctlFileClone(int(out.Fd()), int(src.Fd())) == nil }

// syncAll flushes the whole file system that contains path to disk.
func syncAll(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
