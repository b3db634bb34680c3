package confine

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// These are the Landlock ABI versions that introduced each feature used here.
const (
	// Before this version, any ruleset forbids all renames between directories, so restrictFiles creates none.
	abiRefer    = 2
	abiTruncate = 3
	abiScopes   = 6
	abiSockets  = 9
)

const (
	accessRead = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR

	accessWrite = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_MAKE_DIR |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO |
		unix.LANDLOCK_ACCESS_FS_MAKE_SYM

	// accessSockets concerns only sockets that were bound outside the sandbox.
	accessSockets = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX

	accessDevices = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK

	// accessForFiles is all that a rule may grant on something other than a directory.
	accessForFiles = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE |
		unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | accessSockets
)

// LandlockABI returns the kernel's Landlock version, or 0 if it has none.
func LandlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

// restrictFiles gives the calling thread Landlock rules that repeat what the mounts allow. It does not use go-landlock,
// which restricts all threads and would leave the guest unable to mount.
//
// A process with any Landlock rule on files cannot mount, so a sandbox that allows nesting gets only Landlock's scopes.
func restrictFiles(mounts []layout.Mount, nested bool) error {
	abi := LandlockABI()
	if abi < abiRefer || (nested && abi < abiScopes) {
		return nil
	}
	attr := knownRights(abi)
	if nested {
		attr.Handled_access_fs = 0
	}
	grants := map[string]uint64{"/": accessRead, "/dev": accessWrite, "/proc": accessWrite}
	for _, m := range mounts {
		if m.Writable || m.Kind == layout.Tmpfs {
			grants[m.Target] |= accessWrite
		}
		if m.Sockets {
			grants[m.Target] |= accessSockets
		}
	}
	table, _ := os.ReadFile("/proc/self/mounts") // If this fails, every right is checked.
	var err error
	attr.Handled_access_fs, err = adjustForStackedMounts(attr.Handled_access_fs, grants["/"], string(table))
	if err != nil {
		return err
	}
	return enforceRuleset(attr, grants, unix.RESOLVE_NO_SYMLINKS)
}

// knownRights returns everything that paddock restricts and that the given Landlock version supports.
func knownRights(abi int) unix.LandlockRulesetAttr {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: accessRead | accessWrite | accessDevices | accessSockets}
	if abi < abiRefer {
		attr.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_REFER
	}
	if abi < abiTruncate {
		attr.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi < abiSockets {
		attr.Handled_access_fs &^= accessSockets
	}
	if abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	return attr
}

// enforceRuleset restricts the calling thread to grants, which maps paths to access rights. The paths are opened with
// the openat2 flags in resolve.
func enforceRuleset(attr unix.LandlockRulesetAttr, grants map[string]uint64, resolve uint64) error {
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return fmt.Errorf("making a Landlock ruleset: %w", errno)
	}
	defer unix.Close(int(ruleset))
	for path, access := range grants {
		if err := addPathRule(ruleset, path, access&attr.Handled_access_fs, resolve); err != nil {
			return fmt.Errorf("adding %s to the Landlock ruleset: %w", path, err)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return fmt.Errorf("enforcing the Landlock ruleset: %w", errno)
	}
	return nil
}

// addPathRule adds a rule that allows access to everything below path.
func addPathRule(ruleset uintptr, path string, access, resolve uint64) error {
	if access == 0 {
		return nil
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= accessForFiles
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
