package console

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	getSettings         = unix.TCGETS
	setSettings         = unix.TCSETS
	flushAndSetSettings = unix.TCSETSF
)

// isAnonymousPipe reports whether file is a pipe with no name in the file system, as opposed to a FIFO.
func isAnonymousPipe(file *os.File) bool {
	var stat unix.Statfs_t
	err := withFD(file, func(fd int) error { return unix.Fstatfs(fd, &stat) })
	return err == nil && stat.Type == unix.PIPEFS_MAGIC
}

// stopJob stops the process group as Ctrl-Z does, and returns when it is continued. If there is no shell to continue
// it, the kernel ignores the signal.
//
// It calls sigaction directly, because package signal cannot restore the default action of a signal that it has caught.
func stopJob() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	type action struct{ handler, flags, restorer, mask uint64 }
	swap := func(set action) (old action) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP),
			uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(&old)), unsafe.Sizeof(set.mask), 0, 0)
		return old
	}
	const byDefault, ignore = 0, 1
	// This process ignores the signal that stops the rest of the group, and then stops itself.
	original := swap(action{handler: ignore})
	defer swap(original)
	_ = unix.Kill(0, unix.SIGTSTP)
	// Only a signal to this very thread is sure to take effect before the call returns.
	swap(action{handler: byDefault})
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP)
}
