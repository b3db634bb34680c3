package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// arm64 has neither of these system calls. The placeholder numbers are in the range that the main filter always
// refuses.
const (
	sysRename = foreignNumbers + iota
	sysRmdir
)

func olderChowns() []uint32 { return nil }

func olderChanges() []uint32 { return nil }
