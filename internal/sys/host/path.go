package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit on the symlinks in one path.
const maxLinks = 40

// ErrUntrusted reports a path that leads through a directory that a sandbox can write.
var ErrUntrusted = errors.New("leads through a directory that the sandbox can write")

// A Link is a symlink that was met while resolving a path.
type Link struct {
	Path string // This is where the symlink is. None of its parents is a symlink.
	Text string // This is the symlink's target, as readlink returns it.
}

// Within reports whether path is dir or lies below it. Both must be clean and absolute.
func Within(dir, path string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Resolve returns the real path of an absolute path, and the symlinks that it followed. It fails with ErrUntrusted at
// the first step into an untrusted directory.
func (h Host) Resolve(path string) (resolved string, links []Link, err error) {
	if !filepath.IsAbs(path) {
		return "", nil, &fs.PathError{Op: "resolve", Path: path, Err: fs.ErrInvalid}
	}
	return walkLinks(path, func(next string) (string, error) {
		if !h.Trusts(next) {
			return "", &fs.PathError{Op: "resolve", Path: path, Err: ErrUntrusted}
		}
		text, err := os.Readlink(next)
		if errors.Is(err, syscall.EINVAL) {
			return "", nil
		}
		return text, err
	})
}

// Follow is like [Host.Resolve], but trusts every directory, and returns where a path leads even if nothing is there.
// For a symlink loop, it returns the symlink at which it gave up.
func Follow(path string) (resolved string, links []Link) {
	resolved, links, err := walkLinks(path, func(next string) (string, error) {
		text, _ := os.Readlink(next)
		return text, nil
	})
	if err != nil {
		resolved = links[len(links)-1].Path
	}
	return resolved, links
}

// walkLinks resolves an absolute path one element at a time. readLink must return "" for a path that is not a symlink.
func walkLinks(path string, readLink func(string) (string, error)) (resolved string, links []Link, err error) {
	resolved = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if next == resolved {
			continue
		}
		text, err := readLink(next)
		switch {
		case err != nil:
			return "", nil, err
		case text == "":
			resolved = next
			continue
		case len(links) == maxLinks:
			return "", links, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		links = append(links, Link{next, text})
		if filepath.IsAbs(text) {
			resolved = "/"
		}
		rest = text + "/" + rest
	}
	return resolved, links, nil
}
