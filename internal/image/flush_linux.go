package image

import (
	"os"

	"golang.org/x/sys/unix"
)

// flush waits for the disk to have all that is below a directory.
func flush(dir *os.File) error { return unix.Syncfs(int(dir.Fd())) }
