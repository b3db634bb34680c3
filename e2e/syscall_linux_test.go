package e2e

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// syscallProbe makes the call in each of its arguments, "NUMBER ARG...", and prints a line with its errno, or 0.
const syscallProbe = `import ctypes, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in sys.argv[1:]:
    failed = libc.syscall(*[ctypes.c_long(int(word)) for word in call.split()]) < 0
    print(ctypes.get_errno() if failed else 0)
`

func TestKernelInterfacesAreRefused(t *testing.T) {
	// A virtual machine has a kernel of its own, which its commands may use.
	lab.OnlyOn(t, "native", "image", "bwrap", "docker", "podman", "kubernetes")
	t.Parallel()
	lab.Need(t, "python3")
	// The arguments of the refused calls are invalid, so that with no filter they fail too, with another errno.
	cases := []struct {
		name string
		call []int
		want unix.Errno
	}{
		{"io_uring_setup", []int{unix.SYS_IO_URING_SETUP, 0, 0}, unix.ENOSYS},
		{"io_uring_enter", []int{unix.SYS_IO_URING_ENTER, -1, 0, 0, 0, 0, 0}, unix.ENOSYS},
		{"bpf", []int{unix.SYS_BPF, -1, 0, 0}, unix.EPERM},
		{"keyctl", []int{unix.SYS_KEYCTL, -1}, unix.EPERM},
		{"add_key", []int{unix.SYS_ADD_KEY, 0, 0, 0, 0, 0}, unix.EPERM},
		{"request_key", []int{unix.SYS_REQUEST_KEY, 0, 0, 0, 0}, unix.EPERM},
		{"a user namespace", []int{unix.SYS_UNSHARE, unix.CLONE_NEWUSER | 1}, unix.EPERM},
		{"a packet socket", []int{unix.SYS_SOCKET, unix.AF_PACKET, 15, 0}, unix.EAFNOSUPPORT},
		{"a crypto socket", []int{unix.SYS_SOCKET, unix.AF_ALG, 15, 0}, unix.EAFNOSUPPORT},
		{"a pair of TIPC sockets", []int{unix.SYS_SOCKETPAIR, unix.AF_TIPC, 15, 0, 0}, unix.EAFNOSUPPORT},
		{"a Unix socket", []int{unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_STREAM, 0}, 0},
		{"an IPv4 socket", []int{unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, 0}, 0},
		{"an IPv6 socket", []int{unix.SYS_SOCKET, unix.AF_INET6, unix.SOCK_DGRAM, 0}, 0},
		{"a netlink socket", []int{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, 0},
		{"unshare of the working directory", []int{unix.SYS_UNSHARE, unix.CLONE_FS}, 0},
	}
	args := []string{"run", "--", "python3", "-c", syscallProbe}
	for _, c := range cases {
		args = append(args, strings.Trim(fmt.Sprint(c.call), "[]"))
	}
	errnos := strings.Fields(lab.New(t).Paddock(args...).OK())
	for i, c := range cases {
		if errnos[i] != fmt.Sprintf("%d", c.want) {
			t.Errorf("%s: errno %s, want %d", c.name, errnos[i], c.want)
		}
	}
}

func TestCommandHasNoPrivileges(t *testing.T) {
	lab.Core(t, lab.NotRoot)
	t.Parallel()
	for name, newLab := range map[string]func(testing.TB) *lab.Lab{"as a user": lab.New, "as root": lab.NewAsRoot} {
		t.Run(name, func(t *testing.T) {
			status := newLab(t).Paddock("run", "--", "cat", "/proc/self/status").OK()
			const none = ":\t0000000000000000\n"
			for _, want := range []string{"CapInh" + none, "CapPrm" + none, "CapEff" + none, "CapAmb" + none, "NoNewPrivs:\t1\n"} {
				if !strings.Contains(status, want) {
					t.Errorf("no %q in:\n%s", want, status)
				}
			}
		})
	}
}
