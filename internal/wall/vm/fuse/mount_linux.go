package fuse

import (
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// relayName is the argv[0] that makes the paddock binary act as the relay.
const relayName = "paddock-files"

// Mount mounts the shares at [Dir], and starts the relay, which talks to the host on port. It does not wait for the
// host.
//
// The relay is a separate process, which must be left running. When a Go program starts a program from the mount, the
// whole Go program can block until the mount answers, so it could not also be the relay.
func Mount(port *os.File) error { return mountAt(Dir, port) }

func mountAt(dir string, port *os.File) error {
	device, err := mount(dir)
	if err != nil {
		return fmt.Errorf("mounting the host's files: %w", err)
	}
	defer device.Close()
	relay := exec.Cmd{
		Path: "/proc/self/exe", Args: []string{relayName}, Dir: "/", Stderr: os.Stderr, ExtraFiles: []*os.File{device, port},
		// The relay's loop occupies one of Go's processors, so the invalidations need a second.
		Env: []string{"GOMAXPROCS=2"},
	}
	if err := relay.Start(); err != nil {
		return fmt.Errorf("starting the relay for the host's files: %w", err)
	}
	return relay.Process.Release()
}

func mount(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// Without default_permissions the kernel checks no permissions, so every user in the guest can use the files. That
	// saves a request after each change.
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,max_read=%d", fd, maxTransfer)
	if err := unix.Mount("paddock", dir, "fuse", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "fuse"), nil
}

// Main runs the relay and exits, if [Mount] started the process. Otherwise it returns at once.
func Main() {
	const device, port = 3, 4
	if os.Args[0] != relayName {
		return
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // This fails harmlessly in a user namespace.
	fmt.Fprintln(os.Stderr, "the relay for the host's files has ended:", runRelay(device, port))
	os.Exit(1)
}
