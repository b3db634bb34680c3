package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

func olderChowns() []uint32 { return nil }

func olderChanges() []uint32 { return nil }
