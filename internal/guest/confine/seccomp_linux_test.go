package confine

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestFilter(t *testing.T) {
	vm, err := bpf.NewVM(buildFilter(denyRules(filterOptions{})))
	if err != nil {
		t.Fatal(err)
	}
	const allowed = unix.SECCOMP_RET_ALLOW
	errno := func(e unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(e) }
	for name, c := range map[string]struct {
		arch, call, arg0, arg1, want uint32
	}{
		"read":              {auditArch, unix.SYS_READ, 0, 0, allowed},
		"ptrace":            {auditArch, unix.SYS_PTRACE, 0, 0, allowed},
		"another ABI":       {unix.AUDIT_ARCH_I386, unix.SYS_READ, 0, 0, unix.SECCOMP_RET_KILL_PROCESS},
		"x32":               {auditArch, firstX32Number | unix.SYS_READ, 0, 0, errno(unix.ENOSYS)},
		"io_uring":          {auditArch, unix.SYS_IO_URING_SETUP, 0, 0, errno(unix.ENOSYS)},
		"clone3":            {auditArch, unix.SYS_CLONE3, 0, 0, errno(unix.ENOSYS)},
		"keyctl":            {auditArch, unix.SYS_KEYCTL, 0, 0, errno(unix.EPERM)},
		"delete_module":     {auditArch, unix.SYS_DELETE_MODULE, 0, 0, errno(unix.EPERM)},
		"umount":            {auditArch, unix.SYS_UMOUNT2, 0, 0, errno(unix.EPERM)},
		"a thread":          {auditArch, unix.SYS_CLONE, unix.CLONE_VM | unix.CLONE_THREAD, 0, allowed},
		"a user namespace":  {auditArch, unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_NEWNS, 0, errno(unix.EPERM)},
		"unshare files":     {auditArch, unix.SYS_UNSHARE, unix.CLONE_FILES, 0, allowed},
		"unshare the user":  {auditArch, unix.SYS_UNSHARE, unix.CLONE_NEWUSER, 0, errno(unix.EPERM)},
		"the window's size": {auditArch, unix.SYS_IOCTL, 0, unix.TIOCGWINSZ, allowed},
		"typing":            {auditArch, unix.SYS_IOCTL, 0, unix.TIOCSTI, errno(unix.EPERM)},
		"a Unix socket":     {auditArch, unix.SYS_SOCKET, unix.AF_UNIX, 0, allowed},
		"a netlink socket":  {auditArch, unix.SYS_SOCKET, unix.AF_NETLINK, 0, allowed},
		"a vsock":           {auditArch, unix.SYS_SOCKET, unix.AF_VSOCK, 0, errno(unix.EAFNOSUPPORT)},
	} {
		// This interpreter loads words in network order.
		data := make([]byte, 64)
		for offset, word := range map[int]uint32{offsetNumber: c.call, offsetArch: c.arch, offsetArgs: c.arg0, offsetArgs + 8: c.arg1} {
			binary.BigEndian.PutUint32(data[offset:], word)
		}
		if got, err := vm.Run(data); err != nil || uint32(got) != c.want {
			t.Errorf("%s: got %#x, %v, want %#x", name, got, err, c.want)
		}
	}
}

func TestFakeRootChangesOnlyOwnersAndIDs(t *testing.T) {
	verdict := func(pretend bool, call uint32) int {
		vm, err := bpf.NewVM(buildFilter(denyRules(filterOptions{fakeRoot: pretend})))
		if err != nil {
			t.Fatal(err)
		}
		data := make([]byte, 64)
		binary.BigEndian.PutUint32(data[offsetNumber:], call)
		binary.BigEndian.PutUint32(data[offsetArch:], auditArch)
		got, _ := vm.Run(data)
		return got
	}
	for call := range uint32(512) {
		if plain, pretended := verdict(false, call), verdict(true, call); plain != pretended && (plain != unix.SECCOMP_RET_ALLOW || pretended != unix.SECCOMP_RET_ERRNO) {
			t.Errorf("call %d goes from %#x to %#x", call, plain, pretended)
		}
	}
	if got := verdict(true, unix.SYS_FCHOWNAT); got != unix.SECCOMP_RET_ERRNO {
		t.Errorf("fchownat gives %#x", got)
	}
}
