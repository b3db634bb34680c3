package guest

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// A command with a terminal runs under a session leader, which plays the part of the user's shell.
// If the command led the session itself, its process group would be orphaned, and the kernel
// would discard every Ctrl-Z. The leader is as confined as the command. It stops when the
// command stops and exits with its status, so the guest need not read anything from it.
const leaderName = "paddock-session"

// lead is the leader's main function.
func lead(l launch, tty int) int {
	signals := make(chan os.Signal, 8)
	for _, s := range protocol.Signals() {
		signal.Notify(signals, s)
	}
	pid, err := l.fork("", &syscall.SysProcAttr{Foreground: true, Ctty: tty})
	if err != nil {
		return complain(err)
	}
	go forward(signals, pid, tty)

	for {
		var status unix.WaitStatus
		switch _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return complain(err)
		case status.Stopped():
			// A signal to the calling thread takes effect before the call returns.
			_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
			_ = unix.Kill(-pid, unix.SIGCONT)
		default:
			// A leader's exit sends SIGHUP to the foreground, where what the command left running is.
			signal.Ignore(unix.SIGTTOU)
			_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, os.Getpid())
			return int(exitStatus(status))
		}
	}
}

func forward(signals <-chan os.Signal, pid, tty int) {
	for s := range signals {
		s, target := s.(syscall.Signal), pid
		if forJob(s) {
			target = -pid
			if group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP); err == nil && group > 1 && s != unix.SIGHUP {
				target = -int(group)
			}
		}
		_ = unix.Kill(target, s) // it may have ended
	}
}
