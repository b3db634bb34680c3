package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// These calls take paths with no directory's descriptor.
const (
	sysRename = unix.SYS_RENAME
	sysRmdir  = unix.SYS_RMDIR
)

// olderChowns lists the calls that newer architectures do without.
func olderChowns() []uint32 { return []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN} }

// olderChanges lists such calls for the mode and the times of a file.
func olderChanges() []uint32 {
	return []uint32{unix.SYS_CHMOD, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
}
