package host

import (
	"fmt"
	"io/fs"
	"syscall"
)

// Stamp returns a key for caching something that was derived from a file. The key changes when the file is written or
// replaced.
func Stamp(path string, info fs.FileInfo) string {
	var inode uint64
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		inode = st.Ino
	}
	return fmt.Sprintf("%s\x00%d %d %d %d\x00", path, inode, info.Mode(), info.Size(), info.ModTime().UnixNano())
}
