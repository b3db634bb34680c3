package pod

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
)

// initTimeout is how long the container's shell gets to become the init process.
const initTimeout = 30 * time.Second

// Main runs this package's role and exits, if the process was started as one of a pod's programs. Otherwise it returns
// at once.
func Main() {
	if len(os.Args) < 3 || os.Args[1] != roleName {
		return
	}
	runtime.GOMAXPROCS(2) // Two threads are enough, however large the node is.
	var err error
	role, args := os.Args[2], os.Args[3:]
	switch {
	case role == "join" && len(args) == 1 && os.Args[0] == Program:
		err = join(Purpose(args[0]))
	case role == "keep" && len(args) == 3 && os.Getpid() == 1:
		err = runInit(args[0], args[1], args[2])
	case role == "guest" && os.Getpid() == 1:
		err = runGuest()
	default:
		err = errors.New(roleName + " is started only in a sandbox's pod")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runGuest runs the guest. It first mounts a new /proc, because the container's /proc belongs to another pid
// namespace, and has read-only settings.
func runGuest() error {
	if err := confine.PrepareSwitchUser(); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("the pod may not mount: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("the pod may not mount /proc: %w", err)
	}
	return guest.ServeStdio()
}

// join copies between the exec's standard streams and the init process. At the end it prints to standard error how
// often the limits were hit.
func join(purpose Purpose) error {
	conn, err := net.Dial("unix", socketPath)
	for start := time.Now(); err != nil && time.Since(start) < initTimeout; {
		// It is safe to repeat this signal. Process 1 does not receive a signal for which it has no handler yet, and
		// the init process ignores SIGUSR1.
		if err := unix.Kill(1, unix.SIGUSR1); err != nil {
			return fmt.Errorf("waking the container's shell: %w", err)
		}
		time.Sleep(5 * time.Millisecond)
		conn, err = net.Dial("unix", socketPath)
	}
	if err != nil {
		return fmt.Errorf("reaching the pod's init process: %w", err)
	}
	if _, err := fmt.Fprintln(conn, purpose); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.UnixConn).CloseWrite()
	}()
	_, _ = io.Copy(os.Stdout, conn)
	return json.NewEncoder(os.Stderr).Encode(cgroup.OpenContainer().Hits())
}
