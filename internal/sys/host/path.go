package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit on links in one path.
const maxLinks = 40

// ErrUntrusted marks a path that leads through a tree that a sandbox can write.
var ErrUntrusted = errors.New("leads through a directory that the sandbox can write")

// A Link is a symbolic link met while resolving a path.
type Link struct {
	Path string // where it is, with no link among its parents
	Text string // what it says
}

// Within reports whether path is dir or lies below it. Both must be clean and absolute.
func Within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Resolve returns the real path of an absolute path and the links on the way to it.
// It fails with ErrUntrusted at the first step into an untrusted tree.
func (h Host) Resolve(path string) (resolved string, links []Link, err error) {
	if !filepath.IsAbs(path) {
		return "", nil, &fs.PathError{Op: "resolve", Path: path, Err: fs.ErrInvalid}
	}
	resolved = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if next == resolved {
			continue
		}
		if !h.Trusts(next) {
			return "", nil, &fs.PathError{Op: "resolve", Path: path, Err: ErrUntrusted}
		}
		text, err := os.Readlink(next)
		switch {
		case errors.Is(err, syscall.EINVAL):
			resolved = next
			continue
		case err != nil:
			return "", nil, err
		case len(links) == maxLinks:
			return "", nil, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		links = append(links, Link{next, text})
		if filepath.IsAbs(text) {
			resolved = "/"
		}
		rest = text + "/" + rest
	}
	return resolved, links, nil
}
