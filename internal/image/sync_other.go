//go:build !linux

package image

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncFS(*os.File) error { return unix.Sync() }
