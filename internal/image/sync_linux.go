package image

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFS waits until everything on dir's file system has been written to disk.
func syncFS(dir *os.File) error { return unix.Syncfs(int(dir.Fd())) }
