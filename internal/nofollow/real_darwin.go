package nofollow

import "golang.org/x/sys/unix"

// Real opens the directory at an absolute path, and fails if any part of that has become a link.
func Real(path string) (int, error) {
	return unix.Open(path, Directory|unix.O_NOFOLLOW_ANY|unix.O_CLOEXEC, 0)
}
