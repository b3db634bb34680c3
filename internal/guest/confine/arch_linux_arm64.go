package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// arm64 has neither of these system calls. The placeholder numbers are in the range that the main filter always
// refuses.
const (
	sysRename = firstX32Number + iota
	sysRmdir
)

// legacyChownCalls returns nothing, because arm64 has only the newer calls that change an owner.
func legacyChownCalls() []uint32 { return nil }

// legacyMetadataCalls returns nothing, because arm64 has only the newer calls that change a mode or times.
func legacyMetadataCalls() []uint32 { return nil }
