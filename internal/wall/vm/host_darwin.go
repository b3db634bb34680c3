package vm

import "golang.org/x/sys/unix"

func hostMemory() (int64, error) {
	total, err := unix.SysctlUint64("hw.memsize")
	return int64(total), err
}
