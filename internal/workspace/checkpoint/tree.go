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

// trees holds the real paths of the workspace, under "", and of each git directory outside it, under its own.
type trees map[string]string

// openDir opens a directory without following any link, and with create makes those that are missing.
func (t trees) openDir(path string, create bool) (int, error) {
	for top, real := range t {
		if !under(top, path) {
			continue
		}
		fd, err := safefs.OpenAt(unix.AT_FDCWD, real, dirFlags, 0)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		return safefs.WalkAt(fd, path[len(top):], create)
	}
	return -1, fmt.Errorf("outside the workspace: %w", fs.ErrNotExist)
}

// open is a [regular.Opener].
func (t trees) open(path string, flags int, _ fs.FileMode) (*os.File, error) {
	dir, name := split(path)
	parent, err := t.openDir(dir, false)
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

// text returns a small file's content, or "" if it cannot be had.
func (t trees) text(path string) string {
	data, _ := safefs.ReadFile(t.open, path, maxText)
	return string(data)
}

// names lists up to maxGitNames of a directory.
func (t trees) names(path string) []string {
	fd, err := t.openDir(path, false)
	if err != nil {
		return nil
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names, _ := dir.Readdirnames(maxGitNames)
	return names
}

// name returns the path that an entry has for an absolute one.
func (t trees) name(absolute string) string {
	if root := t[""]; under(root, absolute) {
		return strings.TrimPrefix(absolute[len(root):], "/")
	}
	return absolute
}

func (t trees) absolute(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return strings.TrimSuffix(t[""]+"/"+path, "/")
}

func stampOf(st *unix.Stat_t) stamp {
	return stamp{st.Ino, uint64(st.Mtim.Nano()), uint64(st.Ctim.Nano())}
}

// cause returns an error's words without its path.
func cause(err error) string {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
