package doctor

import (
	"os/exec"
	"syscall"
)

// nest starts a child in namespaces of its own. Go changes a mount in a namespace that it unshares, which tries that too.
func nest() error {
	cmd := exec.Command("/proc/self/exe", "version")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS}
	return cmd.Run()
}
