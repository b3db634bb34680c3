package gate

import (
	"bytes"
	"os"
)

// bootID returns a value that changes each time the machine starts, or "" if it cannot be read.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}
