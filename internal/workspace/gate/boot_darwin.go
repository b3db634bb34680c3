package gate

import "golang.org/x/sys/unix"

// bootID returns a value that changes each time the machine starts, or "" if it cannot be read.
func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}
