package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// These system calls take paths without a directory descriptor.
const (
	sysRename = unix.SYS_RENAME
	sysRmdir  = unix.SYS_RMDIR
)

// legacyChownCalls lists the calls that change a file's owner, and that newer architectures lack.
func legacyChownCalls() []uint32 { return []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN} }

// legacyMetadataCalls lists the calls that change a file's mode or times, and that newer architectures lack.
func legacyMetadataCalls() []uint32 {
	return []uint32{unix.SYS_CHMOD, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
}
