package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
)

// maxSocketPath is the longest Unix socket address that macOS accepts.
const maxSocketPath = 103

// shortLink returns a path to dir under which the socket's address fits, and a function that releases the path. It is
// for systems without /proc. The socket itself stays in dir, so the path is needed only during a bind or a connect.
func shortLink(dir string) (short string, release func(), err error) {
	if len(filepath.Join(dir, socketFile)) <= maxSocketPath {
		return dir, func() {}, nil
	}
	// /tmp is used because TMPDIR may itself be too long. No other user can enter or rename the new directory.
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
