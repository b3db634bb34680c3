package lab

import (
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A Refusal fails a system call. With no Args it always does; otherwise when all of them match.
type Refusal struct {
	Call  uint32
	Errno unix.Errno
	Args  []Arg
}

// An Arg matches when the low 32 bits of a call's argument, counted from 0, are Value. With a Mask, only those bits count.
type Arg struct {
	Index, Value, Mask uint32
}

// NoLandlock is a kernel built without Landlock.
func NoLandlock() []Refusal {
	return []Refusal{{Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.ENOSYS}}
}

// NoNetfilter is a kernel built without nftables.
func NoNetfilter() []Refusal {
	return []Refusal{{
		Call: unix.SYS_SOCKET, Errno: unix.EPROTONOSUPPORT,
		Args: []Arg{{Index: 0, Value: unix.AF_NETLINK}, {Index: 2, Value: unix.NETLINK_NETFILTER}},
	}}
}

// NoOverlay is a kernel that mounts no overlayfs. A filter cannot read the name of a file system, so this refuses
// to set a flag on a new one, which paddock does for an overlay alone. An image on the native wall fails too.
func NoOverlay() []Refusal {
	return []Refusal{{Call: unix.SYS_FSCONFIG, Errno: unix.ENODEV, Args: []Arg{{Index: 1, Value: unix.FSCONFIG_SET_FLAG}}}}
}

// NoUserNamespaces is a container under Docker's default filter.
func NoUserNamespaces() []Refusal {
	newUser := []Arg{{Value: unix.CLONE_NEWUSER, Mask: unix.CLONE_NEWUSER}}
	return []Refusal{
		{Call: unix.SYS_CLONE, Errno: unix.EPERM, Args: newUser},
		{Call: unix.SYS_UNSHARE, Errno: unix.EPERM, Args: newUser},
		{Call: unix.SYS_CLONE3, Errno: unix.ENOSYS},
	}
}

// PowerlessNamespaces is Ubuntu's AppArmor rule, with its profile for bubblewrap: new namespaces can be made, but a program that an
// ordinary user starts in them has no capability. So paddock's guest can do nothing there, and bubblewrap can, until it starts its child.
// The call that would keep a capability does nothing, and reports no error.
func PowerlessNamespaces() []Refusal {
	return []Refusal{{Call: unix.SYS_PRCTL, Args: []Arg{{Value: unix.PR_CAP_AMBIENT}, {Index: 1, Value: unix.PR_CAP_AMBIENT_RAISE}}}}
}

// Refuse starts the user's later commands under a seccomp filter, to stand for a machine that lacks something.
// It cannot be undone: run the allowed twin first, or in another Lab.
//
//	l.Refuse(lab.NoLandlock()...)
func (l *Lab) Refuse(refusals ...Refusal) {
	l.t.Helper()
	const offsetNumber, offsetArgs = 0, 16 // in struct seccomp_data
	var program []bpf.Instruction
	for _, r := range refusals {
		// Built from the end, so that a mismatch knows how far to skip.
		rest := []bpf.Instruction{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(r.Errno)}}
		require := func(offset, mask, value uint32) {
			if mask == 0 {
				mask = ^uint32(0)
			}
			rest = append([]bpf.Instruction{
				bpf.LoadAbsolute{Off: offset, Size: 4},
				bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask},
				bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: uint8(len(rest))},
			}, rest...)
		}
		for _, arg := range r.Args {
			require(offsetArgs+8*arg.Index, arg.Mask, arg.Value)
		}
		require(offsetNumber, 0, r.Call)
		program = append(program, rest...)
	}
	raw, err := bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
	l.check(err)
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	l.AsUser(func() error {
		prog := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&prog))); errno != 0 {
			return errno
		}
		return nil
	})
}

// onlyBubblewrap makes the user's machine one on which the bwrap wall has the least to work with.
func onlyBubblewrap(l *Lab) {
	Need(l.t, "bwrap")
	l.Refuse(PowerlessNamespaces()...)
}
