package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// stageVar tells the test binary which of its three processes it is: unset for the one that go test started,
// "init" for the lab's PID 1, and "tests" for the one that runs them.
const stageVar = "PADDOCK_LAB_STAGE"

// enter returns nil in the process that is to run the tests, or the reason why there is no lab.
func enter(packages []string) error {
	// Threads that change namespaces must not be the main one, which /proc/self describes.
	runtime.LockOSThread()
	switch os.Getenv(stageVar) {
	case "init":
		return runInit(packages)
	case "tests":
		return furnish()
	default:
		return runOutside()
	}
}

func restart(stage string, attr *syscall.SysProcAttr) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), stageVar+"="+stage),
		Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: attr,
	}
}

func runOutside() error {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_PTRACE, unix.CAP_DAC_OVERRIDE,
		}
	}
	// Whatever the caller left open stays outside.
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	cmd := restart("init", attr)
	// The pipe closes however this process ends, and that ends the lab.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("new namespaces: %w", err)
	}
	if cmd.Wait() != nil {
		os.Exit(1)
	}
	os.Exit(0)
	return nil
}

// runInit still has the machine's network, where the build may need to fetch modules.
func runInit(packages []string) error {
	if os.Getpid() != 1 {
		return errors.New(stageVar + " is set outside the lab")
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	unix.Umask(0o022)
	// Under nohup, or in a script's background, every command would inherit these as ignored.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT)
	if err := replaceDir("/home", "755"); err != nil {
		return err
	}
	if err := build(packages); err != nil {
		fmt.Fprintln(os.Stderr, "lab: build:", err)
		os.Exit(1)
	}
	tests := restart("tests", &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET})
	if err := tests.Start(); err != nil {
		return fmt.Errorf("new network namespace: %w", err)
	}
	for {
		var status unix.WaitStatus
		if pid, _ := unix.Wait4(-1, &status, 0, nil); pid == tests.Process.Pid {
			os.Exit(status.ExitStatus())
		}
	}
}

func build(packages []string) error {
	if err := os.MkdirAll(binDir, 0o755); err != nil || len(packages) == 0 {
		return err
	}
	cmd := exec.Command("go", append([]string{"build", "-trimpath", "-buildvcs=false", "-o", binDir}, packages...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOTMPDIR="+filepath.Dir(binDir))
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// furnish sets up the user's machine and the internet.
func furnish() (err error) {
	if os.Getppid() != 1 {
		return errors.New(stageVar + " is set outside the lab")
	}
	if world.ca, err = newAuthority(); err != nil {
		return err
	}
	if err := mountSystem(world.ca.pem()); err != nil {
		return err
	}
	// The machine's own settings for these would lead out of the lab.
	for _, name := range []string{stageVar, "TMPDIR", "GOTMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if err := os.Unsetenv(name); err != nil {
			return err
		}
	}
	world.path = []string{binDir}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) && (os.Getuid() != 0 || openToAll(dir)) {
			world.path = append(world.path, dir)
		}
	}
	world.internet, err = newInternet()
	return err
}

func openToAll(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode()&0o001 != 0 && (dir == "/" || openToAll(filepath.Dir(dir)))
}
