package console

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	getSettings         = unix.TIOCGETA
	setSettings         = unix.TIOCSETA
	flushAndSetSettings = unix.TIOCSETAF
)

// isAnonymousPipe is always false on macOS, where no descriptor can be passed to a guest.
func isAnonymousPipe(*os.File) bool { return false }

// stopJob stops the process group, unless there is no shell to continue it.
func stopJob() {
	if session, err := unix.Getsid(0); err == nil && session != unix.Getpgrp() {
		_ = unix.Kill(0, unix.SIGSTOP)
	}
}
