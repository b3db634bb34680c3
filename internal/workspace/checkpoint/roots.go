package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const dirFlags = safefs.DirFlags

// roots maps the entry path of each directory that a scan covers to its real path. The key of the workspace is "", and
// the key of a git directory outside the workspace is its absolute path.
type roots map[string]string

// A missingDirs value says what openDir does about directories that do not exist.
type missingDirs bool

const (
	createMissing missingDirs = true
	failIfMissing missingDirs = false
)

// openDir opens a directory under one of the roots, without following any symlink.
func (r roots) openDir(path string, missing missingDirs) (int, error) {
	for top, real := range r {
		if !isUnder(top, path) {
			continue
		}
		fd, err := safefs.OpenAt(unix.AT_FDCWD, real, dirFlags, 0)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		return safefs.WalkAt(fd, path[len(top):], missing == createMissing)
	}
	return -1, fmt.Errorf("outside the workspace: %w", fs.ErrNotExist)
}

// open opens a file without following any symlink. It has the signature of os.OpenFile, for use with package safefs.
func (r roots) open(path string, flags int, _ fs.FileMode) (*os.File, error) {
	dir, name := split(path)
	parent, err := r.openDir(dir, failIfMissing)
	if err != nil {
		return nil, err
	}
	defer unix.Close(parent)
	fd, err := safefs.OpenAt(parent, name, flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// readText returns a small file's content, or "" if it cannot be read. The bytes are not decoded, because these files
// must be read exactly as git reads them.
func (r roots) readText(path string) string {
	data, _ := safefs.ReadFile(r.open, path, maxText)
	return string(data)
}

// listNames returns up to maxGitNames names from a directory, or nil if it cannot be read.
func (r roots) listNames(path string) []string {
	fd, err := r.openDir(path, failIfMissing)
	if err != nil {
		return nil
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, _ := dir.Readdirnames(maxGitNames)
	return names
}

// entryPath converts an absolute path to the form that entries use.
func (r roots) entryPath(absolute string) string {
	if root := r[""]; isUnder(root, absolute) {
		return strings.TrimPrefix(absolute[len(root):], "/")
	}
	return absolute
}

func (r roots) absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return strings.TrimSuffix(r[""]+"/"+path, "/")
}

func stampOf(st *unix.Stat_t) stamp {
	return stamp{st.Ino, uint64(st.Mtim.Nano()), uint64(st.Ctim.Nano())}
}

// errorReason returns the text of an error without the path that it mentions.
func errorReason(err error) string {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
