package hostfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// maxEntries bounds the listing of one directory.
	maxEntries = 10_000
	// maxSettings bounds a settings file that is copied inside.
	maxSettings = 1 << 20
)

func exists(path string) bool {
	return syscall.Access(path, 0) == nil
}

// list returns a directory's entries, and whether those are all of them.
func list(dir string) ([]fs.DirEntry, bool) {
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, false
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	entries, _ := f.ReadDir(maxEntries)
	return entries, len(entries) < maxEntries
}

// head returns up to limit bytes of a regular file, and its mode. An os.File would cost twice the system calls.
func head(path string, limit int64) ([]byte, fs.FileMode, bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0, false
	}
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, false
	}
	defer syscall.Close(fd)
	data := make([]byte, min(limit, info.Size()))
	n, err := syscall.Read(fd, data)
	return data, info.Mode(), err == nil && n == len(data)
}

// read returns the text and the real path of a trusted settings file. One that is too large is hidden.
func (t *tree) read(path string) (text, resolved string, ok bool) {
	resolved, _, err := t.resolve(path)
	if err != nil {
		return "", "", false
	}
	data, _, ok := head(resolved, maxSettings+1)
	if len(data) > maxSettings {
		t.hide(resolved)
		return "", "", false
	}
	return string(data), resolved, ok
}

// expand returns the paths below dir that a pattern could name. Only the pattern is searched for wildcards.
func expand(dir, pattern string) []string {
	wild := strings.IndexAny(pattern, "*?")
	if wild < 0 {
		return []string{filepath.Join(dir, pattern)}
	}
	start := strings.LastIndexByte(pattern[:wild], '/') + 1
	dir = filepath.Join(dir, pattern[:start])
	name, rest, _ := strings.Cut(pattern[start:], "/")
	var paths []string
	entries, _ := list(dir)
	for _, entry := range entries {
		// As in a shell, a wildcard passes over names that start with a dot.
		if ok, _ := filepath.Match(name, entry.Name()); ok && (entry.Name()[0] != '.' || name[0] == '.') {
			paths = append(paths, expand(filepath.Join(dir, entry.Name()), rest)...)
		}
	}
	return paths
}

// expandAll is expand for each of the words in patterns.
func expandAll(dir, patterns string) (paths []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		paths = append(paths, expand(dir, pattern)...)
	}
	return paths
}
