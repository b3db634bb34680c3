package lab_test

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestRefuse(t *testing.T) {
	t.Parallel()
	lab.Need(t, "perl", "unshare")
	l := lab.New(t)
	script := fmt.Sprintf(`unshare -U true; echo $?; perl -e '
		print socket(S, %d, %d, $_) ? 0 : $! + 0, " " for %d, %d;
		print syscall(%d, 0, 0, 1) > 0 ? 0 : $! + 0'`,
		unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE, unix.NETLINK_NETFILTER, unix.SYS_LANDLOCK_CREATE_RULESET)
	equal(t, l.Sh(script).OK(), "0\n0 0 0")
	l.Refuse(slices.Concat(lab.NoUserNamespaces(), lab.NoNetfilter(), lab.NoLandlock())...)
	equal(t, l.Sh(script).OK(), fmt.Sprintf("1\n0 %d %d", unix.EPROTONOSUPPORT, unix.ENOSYS))
	equal(t, lab.New(t).Sh(script).OK(), "0\n0 0 0")
}
