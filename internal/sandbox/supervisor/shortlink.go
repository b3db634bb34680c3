package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
)

// maxSocketPath is the longest address of a Unix socket that macOS takes.
const maxSocketPath = 103

// shortLink returns a name for dir under which its socket's address fits, and a function that gives the name up.
// It is for a system with no /proc. The socket stays in dir, so only the bind or the connect needs the name.
func shortLink(dir string) (short string, release func(), err error) {
	if len(filepath.Join(dir, socketFile)) <= maxSocketPath {
		return dir, func() {}, nil
	}
	// TMPDIR can be too long itself. No other user can enter the new directory, or rename it.
	private, err := os.MkdirTemp("/tmp", "paddock-")
	if err != nil {
		return "", nil, fmt.Errorf("making a short name for %s: %w", dir, err)
	}
	short = filepath.Join(private, "sandbox")
	release = func() {
		os.Remove(short)
		os.Remove(private)
	}
	err = os.Symlink(dir, short)
	if err != nil {
		release()
		return "", nil, err
	}
	return short, release, nil
}
