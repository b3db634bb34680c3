package native

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// diagnose adds the likely cause and its fix to a refusal of namespaces.
func diagnose(err error) error {
	cause, fix := restriction(err, func(path string) string {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content))
	})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOMEM) {
		return hint.With(err, "the machine is out of processes or memory: free some and try again")
	}
	return hint.With(fmt.Errorf("%w: %w (%s)", wall.ErrUnavailable, err, cause), fix)
}

// restriction works from the error and from read, which returns a file's content, or "" if there is none.
func restriction(err error, read func(path string) string) (cause, fix string) {
	for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
		if setting := "max_" + kind + "_namespaces"; read("/proc/sys/user/"+setting) == "0" {
			return "user." + setting + " is 0", "allow them with: sudo sysctl user." + setting + "=15000"
		}
	}
	switch {
	case errors.Is(err, unix.ENOSPC):
		return "a limit on their number is reached", "end other sandboxes, or raise user.max_user_namespaces with sysctl"
	case errors.Is(err, unix.EINVAL):
		return "it was built without them", "use a kernel with CONFIG_USER_NS"
	case read("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "kernel.unprivileged_userns_clone is 0", "allow them with: sudo sysctl kernel.unprivileged_userns_clone=1"
	case strings.Contains(read("/proc/self/status"), "Seccomp:\t2"):
		return "a seccomp filter forbids them, as in a container or another sandbox",
			"run paddock outside it, or start the container with --security-opt seccomp=unconfined " +
				"--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
	case read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces", "give paddock an AppArmor profile that allows userns"
	}
	return "a security policy or a chroot forbids them", "ask the machine's administrator to allow user namespaces for paddock"
}
