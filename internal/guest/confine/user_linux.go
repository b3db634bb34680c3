package confine

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// keepCapabilities is SECBIT_NO_SETUID_FIXUP, of capabilities(7).
const keepCapabilities = 1 << 2

// PrepareToBecome must come before Become in a program that may have been built with cgo, whose threads cannot all be
// told to keep their capabilities. Such a program is started again, from one thread that has been told.
func PrepareToBecome() error {
	if !usesCgo() || keepsCapabilities() {
		return nil
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, keepCapabilities, 0, 0, 0); err != nil {
		return fmt.Errorf("keeping the guest's capabilities: %w", err)
	}
	// The kernel's own list of arguments has the loader too, if that was the program.
	arguments, err := os.ReadFile("/proc/self/cmdline")
	if err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", strings.Split(strings.TrimSuffix(string(arguments), "\x00"), "\x00"), os.Environ())
}

func usesCgo() bool {
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_GETPID, 0, 0, 0)
	return errno == syscall.ENOTSUP
}

func keepsCapabilities() bool {
	bits, err := unix.PrctlRetInt(unix.PR_GET_SECUREBITS, 0, 0, 0, 0)
	return err == nil && bits&keepCapabilities != 0
}

// Become gives every thread of a process that is root another user's ids, and leaves it its capabilities.
// Whatever it makes from then on is that user's: files, pipes, sockets and terminals.
func Become(uid, gid int) error {
	var err error
	if !keepsCapabilities() {
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, keepCapabilities, 0); errno != 0 {
			err = errno
		}
	}
	if err == nil {
		// A change of user resets the last to the machine's default.
		err = cmp.Or(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
	}
	if err != nil {
		return fmt.Errorf("becoming user %d of group %d: %w", uid, gid, err)
	}
	return nil
}
