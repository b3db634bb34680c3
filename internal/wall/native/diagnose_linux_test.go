package native

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func TestRestrictionNamesTheCause(t *testing.T) {
	self, _ := os.Executable()
	for _, c := range []struct {
		err                 error
		path, content, want string
	}{
		{unix.ENOSPC, "/proc/sys/user/max_net_namespaces", "0", "sysctl user.max_net_namespaces"},
		{unix.ENOSPC, "/proc/sys/user/max_user_namespaces", "10", "end other sandboxes"},
		{unix.EPERM, "/proc/sys/kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"},
		{unix.EPERM, "/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", self},
		{unix.EPERM, "/proc/self/status", "Name:\tpaddock\nSeccomp:\t2\n", "seccomp=unconfined"},
		{unix.EPERM, "/proc/self/status", "Name:\tpaddock\nSeccomp:\t0\n", "administrator"},
	} {
		fix, _ := findRestriction(c.err, func(path string) string { return map[string]string{c.path: c.content}[path] })
		if !strings.Contains(fix, c.want) {
			t.Errorf("with %s = %q the fix is %q, want one with %q", c.path, c.content, fix, c.want)
		}
	}
}

func TestAppArmorFixWorksAsItIsShown(t *testing.T) {
	_, command, _ := strings.Cut(msg.Escape(appArmorFix(`/opt/it's a "b"*/paddock`)), "with: ")
	got, err := exec.Command("sh", "-c", `sudo() { if [ $1 = tee ]; then cat; else echo $1; fi; }; `+command).Output()
	want := "abi <abi/4.0>,\n" + `profile paddock "/opt/it's a \042b\042\052/paddock" flags=(unconfined) {` + "\n  userns,\n}\napparmor_parser\n"
	if string(got) != want || err != nil {
		t.Errorf("the command writes %q, %v, want %q", got, err, want)
	}
}
