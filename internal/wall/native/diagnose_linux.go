package native

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// diagnose takes an error from creating namespaces, and adds the likely cause and how to fix it.
func diagnose(err error) error {
	fix, cause := findRestriction(err, func(path string) string {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content))
	})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) {
		return msg.WithHint(err, "the machine is out of processes or memory: free some and try again")
	}
	return msg.WithHint(fmt.Errorf("%w: %w (%w)", wall.ErrUnavailable, err, cause), fix)
}

// findRestriction works out why the machine refuses namespaces, from the error and the kernel's settings. The read
// function returns a file's content, or "" if the file does not exist.
func findRestriction(err error, read func(path string) string) (fix string, cause error) {
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		if setting := "max_" + kind + "_namespaces"; read("/proc/sys/user/"+setting) == "0" {
			return "allow them with: sudo sysctl user." + setting + "=15000", errors.New("user." + setting + " is 0")
		}
	}
	filtered := strings.Contains(read("/proc/self/status"), "Seccomp:\t2")
	// A container sees its host's AppArmor setting, so the setting alone proves nothing. A container's seccomp filter
	// refuses to create the namespaces, whereas AppArmor creates them without capabilities.
	mayBeAppArmor := !filtered || errors.Is(err, protocol.ErrNoPrivileges)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return "end other sandboxes, or raise user.max_user_namespaces with sysctl", errors.New("a limit on their number is reached")
	case errors.Is(err, unix.EINVAL):
		return "use a kernel with CONFIG_USER_NS", errors.New("it was built without them")
	case read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "allow them with: sudo sysctl kernel.unprivileged_userns_clone=1", errors.New("kernel.unprivileged_userns_clone is 0")
	case read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" && mayBeAppArmor:
		self, _ := os.Executable() // This needs only /proc, which has just been read.
		return appArmorFix(self), errors.New("AppArmor restricts user namespaces")
	case filtered:
		return "run paddock outside it, or start the container with --security-opt seccomp=unconfined " +
				"--security-opt apparmor=unconfined --security-opt systempaths=unconfined",
			errors.New("a seccomp filter forbids them, as in a container or another sandbox")
	}
	return "ask the machine's administrator to allow user namespaces for paddock", errors.New("a security policy or a chroot forbids them")
}
