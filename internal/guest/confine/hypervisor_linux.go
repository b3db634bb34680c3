package confine

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Hypervisor permanently confines the calling thread and its children. They keep just enough to run a virtual machine
// whose sockets are already open: they can read the files below read, read and write those below write, and create no
// socket. Paths that do not exist are skipped.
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
			grants[path] = accessRead
			if i >= len(read) { // The path is from write.
				grants[path] |= unix.LANDLOCK_ACCESS_FS_WRITE_FILE
			}
		}
		if err := enforceRuleset(knownRights(abi), grants, 0); err != nil {
			return err
		}
	}
	// Landlock does not control changes to a file's mode, owner, times or extended attributes, and its first versions
	// do not control truncation. So seccomp refuses those calls too.
	calls := slices.Concat(legacyChownCalls(), legacyMetadataCalls(), []uint32{
		unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_PTRACE, unix.SYS_UNSHARE, unix.SYS_SETNS,
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UTIMENSAT, unix.SYS_TRUNCATE,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT,
	})
	rules := denyRules(filterOptions{allowNesting: true})
	return filterSyscalls(append(rules, denyRule{errno: unix.EPERM, calls: calls}))
}
