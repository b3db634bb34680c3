package guest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/text"
)

// A command with a terminal runs under a session leader, which plays the part of the user's shell.
// If the command led the session itself, its process group would be orphaned, and the kernel
// would discard every Ctrl-Z. The leader is as confined as the command. It stops when the
// command stops and exits with its status, so the guest need not read anything from it.
const (
	leaderName = "paddock-session"
	leaderTTY  = 3
	// envPrefix keeps variables that are meant for the command, such as GODEBUG, from steering the leader.
	envPrefix = "_"
)

func startLeader(path string, argv []string, attr *syscall.ProcAttr, tty int) (int, error) {
	var env []string
	for _, entry := range attr.Env {
		env = append(env, envPrefix+entry)
	}
	pid, err := syscall.ForkExec(layout.Self, append([]string{leaderName, path}, argv...), &syscall.ProcAttr{
		Dir: attr.Dir, Env: env, Files: append(attr.Files, uintptr(tty)),
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: leaderTTY},
	})
	if err != nil {
		return 0, fmt.Errorf("starting a terminal session: %w", err)
	}
	return pid, nil
}

// lead is the leader's main function. args holds the program's path and then its argv.
func lead(args, env []string) int {
	if len(args) < 2 {
		return 125
	}
	for i := range env {
		env[i] = strings.TrimPrefix(env[i], envPrefix)
	}
	signals := make(chan os.Signal, 8)
	for _, s := range link.Signals() {
		signal.Notify(signals, s)
	}
	unix.CloseOnExec(leaderTTY)
	pid, err := execute(args[0], args[1:], &syscall.ProcAttr{
		Env: env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Foreground: true, Ctty: leaderTTY},
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "paddock:", text.Escape(err.Error()))
		if errors.Is(err, link.ErrNotFound) {
			return 127
		}
		return 126
	}
	go forward(signals, pid)

	for {
		var status unix.WaitStatus
		switch _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 125
		case status.Stopped():
			// A signal to the calling thread takes effect before the call returns.
			_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
			_ = unix.Kill(-pid, unix.SIGCONT)
		default:
			return int(exitStatus(status))
		}
	}
}

func forward(signals <-chan os.Signal, pid int) {
	for s := range signals {
		s, target := s.(syscall.Signal), pid
		if forJob(s) {
			target = -pid
			if group, err := unix.IoctlGetUint32(leaderTTY, unix.TIOCGPGRP); err == nil && group > 1 && s != unix.SIGHUP {
				target = -int(group)
			}
		}
		_ = unix.Kill(target, s) // it may have ended
	}
}
