package native

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRestrictionNamesTheCause(t *testing.T) {
	for _, c := range []struct {
		err                 error
		path, content, want string
	}{
		{unix.ENOSPC, "/proc/sys/user/max_net_namespaces", "0", "sysctl user.max_net_namespaces"},
		{unix.ENOSPC, "/proc/sys/user/max_user_namespaces", "10", "end other sandboxes"},
		{unix.EPERM, "/proc/sys/kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"},
		{unix.EPERM, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "paddock doctor"},
		{unix.EPERM, "/proc/self/status", "Name:\tpaddock\nSeccomp:\t2\n", "seccomp=unconfined"},
		{unix.EPERM, "/proc/self/status", "Name:\tpaddock\nSeccomp:\t0\n", "administrator"},
	} {
		fix, _ := restriction(c.err, func(path string) string { return map[string]string{c.path: c.content}[path] })
		if !strings.Contains(fix, c.want) {
			t.Errorf("with %s = %q the fix is %q, want one with %q", c.path, c.content, fix, c.want)
		}
	}
}
