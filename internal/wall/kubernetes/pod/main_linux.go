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

// keeperPatience is how long the container's shell has to become the keeper.
const keeperPatience = 30 * time.Second

// Main takes over the process if it was started as one of a pod's programs, and otherwise returns at once.
func Main() {
	if len(os.Args) < 3 || os.Args[1] != roleName {
		return
	}
	runtime.GOMAXPROCS(2) // however large the node is
	var err error
	switch role, args := os.Args[2], os.Args[3:]; {
	case role == "join" && len(args) == 1 && os.Args[0] == Program:
		err = join(Purpose(args[0]))
	case role == "keep" && len(args) == 3 && os.Getpid() == 1:
		err = keep(args[0], args[1], args[2])
	case role == "guest" && os.Getpid() == 1:
		err = inhabit()
	default:
		err = errors.New(roleName + " is started only in a sandbox's pod")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// inhabit is the guest. The container's /proc is another pid namespace's, and its settings are read-only.
func inhabit() error {
	if err := confine.PrepareToBecome(); err != nil {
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

// join copies between the exec's streams and the keeper, and at last says what the limits did.
func join(purpose Purpose) error {
	keeper, err := net.Dial("unix", socketPath)
	for start := time.Now(); err != nil && time.Since(start) < keeperPatience; keeper, err = net.Dial("unix", socketPath) {
		// Process 1 does not get a signal that it is not yet ready for, and the keeper passes over this one.
		if err := unix.Kill(1, unix.SIGUSR1); err != nil {
			return fmt.Errorf("waking the container's shell: %w", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
	if err != nil {
		return fmt.Errorf("reaching the pod's keeper: %w", err)
	}
	if _, err := fmt.Fprintln(keeper, purpose); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(keeper, os.Stdin)
		_ = keeper.(*net.UnixConn).CloseWrite()
	}()
	_, _ = io.Copy(os.Stdout, keeper)
	return json.NewEncoder(os.Stderr).Encode(cgroup.OpenContainer().Hits())
}
