package confine

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// These are offsets in struct seccomp_data. The filters load only the low 32 bits of an argument, which come first on
// both architectures. That is enough, because each argument tested here is an int to the kernel, or has its flags in
// that half.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// firstX32Number is where the system call numbers of the x32 ABI start.
const firstX32Number = 0x40000000

// A denyRule makes system calls fail with errno, either always or depending on one of their arguments.
type denyRule struct {
	calls []uint32
	errno unix.Errno
	// arg is the index of the argument that is tested.
	arg uint32
	// At most one of these conditions is set. With none, the calls always fail.
	anyBit uint32
	oneOf  []uint32
	noneOf []uint32
}

// filterOptions selects a variant of the seccomp filter.
type filterOptions struct {
	// allowNesting lets programs create user namespaces and mount in them.
	allowNesting bool
	// fakeRoot makes changes of owner, user and group succeed without any effect.
	fakeRoot bool
}

// denyRules lists what the seccomp filter refuses.
func denyRules(options filterOptions) []denyRule {
	always := []denyRule{
		// ENOSYS makes a library fall back to the older call.
		{errno: unix.ENOSYS, calls: []uint32{
			unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		}},
		// Keyrings are not namespaced. The other calls are common routes for attacks on the kernel.
		{errno: unix.EPERM, calls: []uint32{
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG,
			unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
			unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
			unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE,
		}},
		// These ioctls inject input into a terminal, or load a line discipline.
		{errno: unix.EPERM, calls: []uint32{unix.SYS_IOCTL}, arg: 1, oneOf: []uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD}},
		// Other address families, such as vsock, can reach past a network namespace.
		{errno: unix.EAFNOSUPPORT, calls: []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, noneOf: []uint32{
			unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK,
		}},
	}
	if options.fakeRoot {
		// The user namespace maps only one ID, so the kernel would refuse these calls. An errno of 0 makes the filter
		// skip the call and report success.
		always = append(always, denyRule{errno: 0, calls: append(legacyChownCalls(),
			unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS,
			unix.SYS_SETUID, unix.SYS_SETREUID, unix.SYS_SETRESUID, unix.SYS_SETGID, unix.SYS_SETREGID, unix.SYS_SETRESGID,
		)})
	}
	if options.allowNesting {
		return always
	}
	// In a new user namespace, a program would have every capability again.
	return append(always,
		denyRule{errno: unix.EPERM, calls: []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE}, anyBit: unix.CLONE_NEWUSER},
		denyRule{errno: unix.ENOSYS, calls: []uint32{unix.SYS_CLONE3}}, // A filter cannot read clone3's flags.
		denyRule{errno: unix.EPERM, calls: []uint32{
			unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR,
			unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
		}},
	)
}

// buildFilter compiles rules to a BPF program. The program allows most calls by their number alone, which lets the
// kernel cache the result and skip the filter for them.
func buildFilter(rules []denyRule) []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	prog := []bpf.Instruction{
		// Another ABI has different system call numbers, and would pass every test below.
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: firstX32Number, SkipTrue: 1},
		returnErrno(unix.ENOSYS),
	}
	for _, rule := range rules {
		arg := []bpf.Instruction{bpf.LoadAbsolute{Off: offsetArgs + 8*rule.arg, Size: 4}}
		refuse := returnErrno(rule.errno)
		body := []bpf.Instruction{refuse}
		switch {
		case rule.anyBit != 0:
			body = append(arg, bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: rule.anyBit, SkipFalse: 1}, refuse, allow)
		case rule.oneOf != nil:
			body = slices.Concat(arg, ifOneOf(rule.oneOf, refuse), []bpf.Instruction{allow})
		case rule.noneOf != nil:
			body = slices.Concat(arg, ifOneOf(rule.noneOf, allow), body)
		}
		prog = append(prog, ifOneOf(rule.calls, body...)...)
	}
	return append(prog, allow)
}

func returnErrno(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// ifOneOf returns instructions that run body if the accumulator holds one of values, and skip it otherwise.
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

// filterSyscalls installs a filter for rules on the calling thread.
func filterSyscalls(rules []denyRule) error {
	if _, err := installFilter(buildFilter(rules), 0); err != nil {
		return msg.WithHint(fmt.Errorf("installing the seccomp filter: %w", err), "use a kernel built with CONFIG_SECCOMP_FILTER")
	}
	return nil
}

// installFilter adds a seccomp filter to the calling thread. It returns the filter's listener if flags ask for one.
func installFilter(instructions []bpf.Instruction, flags uintptr) (int, error) {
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
