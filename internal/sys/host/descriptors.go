package host

import (
	"os"
	"strconv"
)

// Descriptors lists this process's open file descriptors. The list includes the descriptor that was used to read it,
// which is closed by then.
func Descriptors() ([]int, error) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// os.ReadDir would stat each entry on macOS, which fails for the kqueue that every Go program has.
	names, err := dir.Readdirnames(0)
	var fds []int
	for _, name := range names {
		fd, err := strconv.Atoi(name)
		if err == nil {
			fds = append(fds, fd)
		}
	}
	return fds, err
}
