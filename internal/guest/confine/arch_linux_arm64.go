package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture lacks these calls. The first filter refuses the numbers that stand in for them.
const (
	sysRename = foreignNumbers + iota
	sysRmdir
)

func olderChowns() []uint32 { return nil }

func olderChanges() []uint32 { return nil }
