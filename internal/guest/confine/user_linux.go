package confine

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// keepCapabilities is SECBIT_NO_SETUID_FIXUP, of capabilities(7).
const keepCapabilities = 1 << 2

// Become gives every thread of a process that is root another user's ids, and leaves it its capabilities.
// Whatever it makes from then on is that user's: files, pipes, sockets and terminals.
func Become(uid, gid int) error {
	u, g := uintptr(uid), uintptr(gid)
	for _, call := range [][4]uintptr{
		{unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, keepCapabilities},
		{unix.SYS_SETGROUPS},
		{unix.SYS_SETRESGID, g, g, g},
		{unix.SYS_SETRESUID, u, u, u},
		{unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, 0},
		// A change of user resets this to the machine's default.
		{unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0},
	} {
		if _, _, errno := syscall.AllThreadsSyscall6(call[0], call[1], call[2], call[3], 0, 0, 0); errno != 0 {
			return fmt.Errorf("becoming user %d of group %d: %w", uid, gid, errno)
		}
	}
	return nil
}
