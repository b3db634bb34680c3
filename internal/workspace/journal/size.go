package journal

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// LargeVersion is the size from which Shrink discards a kept version.
const LargeVersion = 16 << 20

// Size returns about how many bytes a segment holds, and whether anything was recorded in it.
func Size(segment string) (size int64, used bool) {
	data, _ := os.ReadFile(filepath.Join(segment, sizeFile))
	for line := range strings.FieldsSeq(string(data)) {
		n, _ := strconv.ParseInt(line, 10, 64)
		size += n
	}
	entries, _ := os.ReadDir(segment)
	for _, entry := range entries {
		if entry.Name() != keptDir && entry.Name() != landedFile {
			size += treeSize(filepath.Join(segment, entry.Name()))
		}
	}
	return size, len(entries) > 0
}

// treeSize counts the logs, and the repositories that package git has kept.
func treeSize(path string) (size int64) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // what cannot be read is not counted
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		return nil
	})
	return size
}

// Shrink discards the large kept versions of a segment, and returns the bytes freed. Each is replaced with an empty file,
// so that its record still counts as having happened.
func Shrink(segment string) (freed int64) {
	kept, err := safefs.OpenDir(filepath.Join(segment, keptDir))
	if err != nil {
		return 0
	}
	defer kept.Close()
	names, _ := kept.List()
	for _, name := range names {
		size := kept.DiskUse(name.Name)
		if size >= LargeVersion && safefs.WriteCache(filepath.Join(segment, keptDir, name.Name), "") == nil {
			freed += size
		}
	}
	addSize(segment, -freed)
	return freed
}

// addSize appends a line to the sizeFile. Errors are ignored, because the size only decides when a segment is pruned.
func addSize(segment string, size int64) {
	if size == 0 {
		return
	}
	file, err := os.OpenFile(filepath.Join(segment, sizeFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_, _ = fmt.Fprintln(file, size)
		file.Close()
	}
}
