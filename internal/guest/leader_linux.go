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

// runLeader is the main function of the session leader. It runs command in the foreground of the terminal tty, and
// returns its exit status.
func runLeader(command execSpec, tty int) int {
	signals := make(chan os.Signal, 8)
	for _, s := range protocol.Signals() {
		signal.Notify(signals, s)
	}
	pid, err := command.fork("", &syscall.SysProcAttr{Foreground: true, Ctty: tty})
	if err != nil {
		return reportFailure(err)
	}
	go forwardSignals(signals, pid, tty)

	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return reportFailure(err)
		case status.Stopped():
			// The leader stops too. A signal to the calling thread takes effect before the call returns, so the next
			// line runs only once the leader has been continued.
			_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
			_ = unix.Kill(-pid, unix.SIGCONT)
		default:
			// A leader's exit sends SIGHUP to the foreground process group, which holds whatever the command left
			// running. So the leader first makes itself the foreground group.
			signal.Ignore(unix.SIGTTOU)
			_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, os.Getpid())
			return int(exitStatus(status))
		}
	}
}

// forwardSignals passes the leader's signals on to the command. Those that a terminal would send go to the foreground
// process group, except that SIGHUP always goes to the command's own group.
func forwardSignals(signals <-chan os.Signal, pid, tty int) {
	for received := range signals {
		sig := received.(syscall.Signal)
		target := pid
		if isTerminalSignal(sig) {
			target = -pid
			if group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP); err == nil && group > 1 && sig != unix.SIGHUP {
				target = -int(group)
			}
		}
		_ = unix.Kill(target, sig) // The target may have exited.
	}
}
