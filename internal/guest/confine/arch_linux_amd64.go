package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// olderChowns lists the calls that newer architectures do without.
func olderChowns() []uint32 { return []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN} }
