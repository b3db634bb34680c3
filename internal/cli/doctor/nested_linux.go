package doctor

import (
	"os/exec"
	"syscall"
)

// tryNestedNamespaces starts a child in new user and mount namespaces. When Go unshares a mount namespace it also
// remounts the root as private, so this tests mounting too.
func tryNestedNamespaces() error {
	cmd := exec.Command("/proc/self/exe", "version")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS}
	return cmd.Run()
}
