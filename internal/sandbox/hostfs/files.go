package hostfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// maxEntries limits how many entries of one directory are listed.
	maxEntries = 10_000
	// maxSettingsSize limits the size of a settings file that is copied inside.
	maxSettingsSize = 1 << 20
)

func exists(path string) bool {
	return syscall.Access(path, 0) == nil
}

// listDir returns up to maxEntries entries of a directory, and reports whether the list is complete.
func listDir(dir string) ([]fs.DirEntry, bool) {
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, false
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	entries, _ := f.ReadDir(maxEntries)
	return entries, len(entries) < maxEntries
}

// readHead returns the first limit bytes of a regular file and its mode, and reports whether it could read them. It
// uses system calls directly, because an os.File would need twice as many.
func readHead(path string, limit int64) ([]byte, fs.FileMode, bool) {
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

// readSettings returns the content and the real path of a settings file that no sandbox can write. A file that is too
// large to check is hidden instead. The content is not decoded, because it is written back for programs that expect the
// same bytes.
func (set *mountSet) readSettings(path string) (text, resolved string, ok bool) {
	resolved, _, err := set.resolve(path)
	if err != nil {
		return "", "", false
	}
	data, _, ok := readHead(resolved, maxSettingsSize+1)
	if len(data) > maxSettingsSize {
		set.hide(resolved)
		return "", "", false
	}
	return string(data), resolved, ok
}

// expand returns the paths below dir that may match pattern. A part without wildcards is not checked for existence.
// Wildcard characters in dir have no special meaning.
func expand(dir, pattern string) []string {
	wild := strings.IndexAny(pattern, "*?")
	if wild < 0 {
		return []string{filepath.Join(dir, pattern)}
	}
	start := strings.LastIndexByte(pattern[:wild], '/') + 1
	dir = filepath.Join(dir, pattern[:start])
	name, rest, _ := strings.Cut(pattern[start:], "/")
	var paths []string
	entries, _ := listDir(dir)
	for _, entry := range entries {
		matches, _ := filepath.Match(name, entry.Name())
		// As in a shell, a wildcard does not match a leading dot.
		skipped := entry.Name()[0] == '.' && name[0] != '.'
		if matches && !skipped {
			paths = append(paths, expand(filepath.Join(dir, entry.Name()), rest)...)
		}
	}
	return paths
}

// expandAll calls expand for each of the space-separated patterns.
func expandAll(dir, patterns string) (paths []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		paths = append(paths, expand(dir, pattern)...)
	}
	return paths
}
