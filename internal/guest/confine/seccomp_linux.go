package confine

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Offsets in struct seccomp_data. Each argument tested here is an int to the kernel, or has
// its flags in the low half, which comes first on both architectures.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// foreignNumbers is where the numbers of the x32 ABI start.
const foreignNumbers = 0x40000000

// A refusal fails a system call, always or by one of its arguments.
type refusal struct {
	calls []uint32
	errno unix.Errno
	arg   uint32
	// At most one of these is set.
	anyBit uint32
	oneOf  []uint32
	noneOf []uint32
}

func refusals(nested, pretend bool) []refusal {
	always := []refusal{
		// ENOSYS makes a library fall back to the older call.
		{errno: unix.ENOSYS, calls: []uint32{
			unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		}},
		// Keyrings are not namespaced. The rest are the usual ways into the kernel.
		{errno: unix.EPERM, calls: []uint32{
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
			unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
			unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
			unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE,
		}},
		// Typing into a terminal, and loading line disciplines.
		{errno: unix.EPERM, calls: []uint32{unix.SYS_IOCTL}, arg: 1, oneOf: []uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD}},
		// Other families, vsock among them, can reach past a network namespace.
		{errno: unix.EAFNOSUPPORT, calls: []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, noneOf: []uint32{
			unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK,
		}},
	}
	if pretend {
		// With one id in the namespace the kernel would refuse these. A filter's "error" 0 skips the call.
		always = append(always, refusal{errno: 0, calls: append(olderChowns(),
			unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS,
			unix.SYS_SETUID, unix.SYS_SETREUID, unix.SYS_SETRESUID, unix.SYS_SETGID, unix.SYS_SETREGID, unix.SYS_SETRESGID,
		)})
	}
	if nested {
		return always
	}
	// In a user namespace of its own, a program has every capability again.
	return append(always,
		refusal{errno: unix.EPERM, calls: []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE}, anyBit: unix.CLONE_NEWUSER},
		refusal{errno: unix.ENOSYS, calls: []uint32{unix.SYS_CLONE3}}, // its flags are out of a filter's sight
		refusal{errno: unix.EPERM, calls: []uint32{
			unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR,
			unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
		}},
	)
}

// program returns the filter. It allows most calls on their number alone,
// which lets the kernel cache the answer and skip the filter for them.
func program(refused []refusal) []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	prog := []bpf.Instruction{
		// Another ABI has other numbers, and would pass every test below.
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: foreignNumbers, SkipTrue: 1},
		fail(unix.ENOSYS),
	}
	for _, r := range refused {
		arg := []bpf.Instruction{bpf.LoadAbsolute{Off: offsetArgs + 8*r.arg, Size: 4}}
		refuse := fail(r.errno)
		body := []bpf.Instruction{refuse}
		switch {
		case r.anyBit != 0:
			body = append(arg, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: r.anyBit, SkipFalse: 1}, refuse, allow)
		case r.oneOf != nil:
			body = slices.Concat(arg, ifOneOf(r.oneOf, refuse), []bpf.Instruction{allow})
		case r.noneOf != nil:
			body = slices.Concat(arg, ifOneOf(r.noneOf, allow), body)
		}
		prog = append(prog, ifOneOf(r.calls, body...)...)
	}
	return append(prog, allow)
}

func fail(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// ifOneOf runs body if the accumulator holds one of values, and skips it otherwise.
func ifOneOf(values []uint32, body ...bpf.Instruction) []bpf.Instruction {
	var prog []bpf.Instruction
	for i, value := range values {
		jump := bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(values) - 1 - i)}
		if i == len(values)-1 {
			jump.SkipFalse = uint8(len(body))
		}
		prog = append(prog, jump)
	}
	return append(prog, body...)
}

// filterSyscalls installs the filter on the calling thread.
func filterSyscalls(refused []refusal) error {
	if _, err := install(program(refused), 0); err != nil {
		return msg.WithHint(fmt.Errorf("installing the seccomp filter: %w", err), "use a kernel built with CONFIG_SECCOMP_FILTER")
	}
	return nil
}

// install adds a filter to the calling thread, and returns its listener if flags ask for one.
func install(instructions []bpf.Instruction, flags uintptr) (int, error) {
	raw, err := bpf.Assemble(instructions)
	if err != nil {
		return -1, err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	prog := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without SPEC_ALLOW, kernels before 5.16 slow every filtered process down to protect it from its own code.
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags|unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return -1, errno
	}
	return int(listener), nil
}
