//go:build !linux

package checkpoint

import (
	"os"

	"golang.org/x/sys/unix"
)

func clone(_, _ *os.File) bool { return false }

func syncAll(string) error { return unix.Sync() }
