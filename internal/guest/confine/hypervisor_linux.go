package confine

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Hypervisor confines the calling thread, and what it starts, for good. What is left is enough to run a
// virtual machine whose sockets are already open: files below read and write, and no new socket at all.
// A path that does not exist is passed over.
func Hypervisor(read, write []string) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	if abi := LandlockABI(); abi > 0 {
		grants := map[string]uint64{}
		for i, path := range slices.Concat(read, write) {
			if _, err := os.Stat(path); err != nil {
				continue
			}
			if grants[path] = accessRead; i >= len(read) {
				grants[path] |= unix.LANDLOCK_ACCESS_FS_WRITE_FILE
			}
		}
		if err := enforce(knownRights(abi), grants, 0); err != nil {
			return err
		}
	}
	// Landlock has no say in a file's mode, owner, times and attributes, nor at first in its length.
	calls := slices.Concat(olderChowns(), olderChanges(), []uint32{
		unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_PTRACE, unix.SYS_UNSHARE, unix.SYS_SETNS,
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_TRUNCATE,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT,
	})
	return filterSyscalls(append(refusals(true, false), refusal{errno: unix.EPERM, calls: calls}))
}
