package rootfs

import (
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/confine"
)

// removedName is the name in a loan's Work directory to which its upper layer is moved when the loan is removed.
const removedName = "removed"

// A Mover renames and removes lent directories on behalf of commands. The kernel would refuse these calls, because the
// directories are mount points.
//
// The kernel refuses only for mount points in the caller's own mount namespace. So the Mover works on a thread whose
// namespace has every mount except the loans. A loan moves together with its directory in one step, and is never
// unmounted from its upper layer. A command that saw that layer even for a moment could keep it open, and delete the
// whiteouts that hide secrets.
//
// The thread has no capabilities, and is given only single names in directories of the loan or of its Bind. So
// permissions, read-only mounts and covers apply as they do to the caller. Landlock rules that a command has put on
// itself do not apply.
type Mover struct {
	root  node
	loans []*loan
	jobs  chan func()
	err   error // It says why the thread cannot work. Only the thread accesses it.
}

// NewMover starts a Mover for the tree, or returns nil if no loan is movable. It must be called after Enter.
func (t *Tree) NewMover() *Mover {
	loans := slices.DeleteFunc(slices.Clone(t.loans), func(l *loan) bool { return !l.movable })
	if len(loans) == 0 {
		return nil
	}
	m := &Mover{root: t.root, loans: loans, jobs: make(chan func())}
	go m.runThread(slices.Clone(loans), func() {})
	return m
}

// runThread permanently takes over a thread, and runs the Mover's jobs on it. It calls locked as soon as it has locked
// a thread.
func (m *Mover) runThread(loans []*loan, locked func()) {
	runtime.LockOSThread()
	locked()
	if unix.Gettid() == os.Getpid() {
		// /proc/self shows the main thread's mounts, so that thread must keep its namespace. It stays locked only until
		// another goroutine has locked a different thread.
		acquired := make(chan struct{})
		go m.runThread(loans, func() { close(acquired) })
		<-acquired
		runtime.UnlockOSThread()
		return
	}
	m.err = unix.Unshare(unix.CLONE_NEWNS)
	if m.err == nil {
		for _, l := range loans {
			l.unmountCopy()
		}
		m.err = confine.DropPrivileges()
	}
	for job := range m.jobs {
		job()
	}
}

// unmountCopy removes the loan from the calling thread's new namespace. If that fails, moving the loan fails with
// EBUSY, as for any mount point.
func (l *loan) unmountCopy() {
	found, err := openPath(l.target)
	if err != nil {
		return
	}
	defer found.close()
	if found.sameAs(l.mount) {
		_ = unix.Unmount(found.path(), unix.MNT_DETACH)
	}
}

// do calls f on the Mover's thread. If the thread could not be set up, it leaves the call to the kernel.
func (m *Mover) do(f func() error) error {
	result := make(chan error, 1)
	m.jobs <- func() {
		if m.err != nil {
			result <- confine.ErrContinue
		} else {
			result <- f()
		}
	}
	return <-result
}

// A dirEntry is a name in an open directory.
type dirEntry struct {
	dir  node
	name string
}

// stat does not follow a symlink. For a mount point, it describes the root of the mount.
func (e dirEntry) stat() (stat unix.Statx_t, err error) {
	err = unix.Statx(int(e.dir), e.name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return stat, err
}

func (e dirEntry) rename(to dirEntry, flags uint) error {
	return unix.Renameat2(int(e.dir), e.name, int(to.dir), to.name, flags)
}

func isDir(stat unix.Statx_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Handle carries out a call that concerns a loan. For any other call it returns confine.ErrContinue.
func (m *Mover) Handle(call *confine.Call) error {
	source, err := call.Source()
	if err != nil || !m.mayConcernLoan(source, call.Remove) {
		return confine.ErrContinue
	}
	from, err := m.resolve(source)
	if err != nil {
		return confine.ErrContinue
	}
	defer from.dir.close()
	if call.Remove {
		if l := m.loanAt(from); l != nil && call.Waiting() {
			return m.remove(l, from.name)
		}
		return confine.ErrContinue
	}
	target, err := call.Target()
	if err != nil {
		return confine.ErrContinue
	}
	to, err := m.resolve(target)
	if err != nil {
		return confine.ErrContinue
	}
	defer to.dir.close()
	if !call.Waiting() {
		return confine.ErrContinue
	}
	return m.rename(from, to, call.Flags)
}

// mayConcernLoan rules out almost every call with a single stat: all renames of files, and the removal of any directory
// that is not a mount point.
func (m *Mover) mayConcernLoan(source confine.Path, remove bool) bool {
	stat, err := dirEntry{unix.AT_FDCWD, source.Base + "/" + source.Name}.stat()
	if err != nil || !isDir(stat) {
		return false
	}
	isMountPoint := stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	return !remove || isMountPoint
}

// resolve opens the parent directory of a caller's path. It follows no magic link, because one in /proc would lead to
// the guest's own descriptors.
func (m *Mover) resolve(p confine.Path) (dirEntry, error) {
	parent, name := path.Split(strings.TrimRight(p.Name, "/"))
	if name == "" || name == "." || name == ".." {
		return dirEntry{}, unix.EINVAL
	}
	fd, err := unix.Open(p.Base, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return dirEntry{}, err
	}
	base := node(fd)
	defer base.close()
	if path.IsAbs(parent) && !m.isRoot(base) {
		return dirEntry{}, unix.EXDEV // The caller has a different root directory.
	}
	fd, err = unix.Openat2(fd, parent+".", &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return dirEntry{node(fd), name}, err
}

// isRoot reports whether dir is the root of the sandbox's tree, and not just another mount of the same directory.
func (m *Mover) isRoot(dir node) bool { return dir.mountID() == m.root.mountID() && dir.sameAs(m.root) }

// loanAt returns the loan that is mounted at e, or nil.
func (m *Mover) loanAt(e dirEntry) *loan {
	stat, err := e.stat()
	if l := m.loanOf(stat.Mnt_id); err == nil && l != nil && e.dir.mountID() == l.bindID {
		return l
	}
	return nil
}

// loanOf returns the loan whose overlay has the given mount ID, or nil.
func (m *Mover) loanOf(mountID uint64) *loan {
	for _, l := range m.loans {
		if l.mountID == mountID {
			return l
		}
	}
	return nil
}

// rename handles a rename within a loan, and one that moves or replaces a loan.
func (m *Mover) rename(from, to dirEntry, flags uint) error {
	mountID := from.dir.mountID()
	if to.dir.mountID() != mountID || flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return confine.ErrContinue
	}
	if m.loanOf(mountID) != nil {
		return m.do(func() error { return renameInLoan(from, to, flags) })
	}
	moved, replaced := m.loanAt(from), m.loanAt(to)
	// The kernel handles a rename that involves no loan, or the same loan twice. It also refuses to replace a loan with
	// anything but a plain directory.
	if moved == replaced || (moved == nil && !from.isPlainDir()) {
		return confine.ErrContinue
	}
	if replaced == nil && to.dir.matches(to.name, node.isMount) {
		return unix.EBUSY
	}
	if replaced != nil && flags == 0 {
		if err := m.remove(replaced, to.name); err != nil {
			return err
		}
	}
	return m.do(func() error { return from.rename(to, flags) })
}

// isPlainDir reports whether e is a directory that is not a mount point.
func (e dirEntry) isPlainDir() bool {
	stat, err := e.stat()
	return err == nil && isDir(stat) && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

// remove removes a loan that appears empty, and whose current name is name. The upper layer is moved out of the Bind in
// one step, because the host would mistake an emptied layer for a loan without changes. The whiteouts stay in the
// layer, because a command may still have the loan open.
func (m *Mover) remove(lent *loan, name string) error {
	names, err := lent.mount.firstNames(".", 1)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		return unix.ENOTEMPTY
	}
	err = m.do(func() error {
		fd, err := unix.Openat(int(lent.upper), "..", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		parent := node(fd)
		defer parent.close()
		if !parent.matches(name, lent.upper.sameAs) {
			return unix.ENOENT // The host has just moved the upper layer.
		}
		return dirEntry{parent, name}.rename(dirEntry{lent.work, removedName}, unix.RENAME_NOREPLACE)
	})
	if err != nil {
		return err
	}
	m.loans = slices.DeleteFunc(m.loans, func(other *loan) bool { return other == lent })
	// No path leads to the mount any more. A command that is still inside it should fail to write, as in any removed
	// directory.
	_ = unix.MountSetattr(int(lent.mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnlyAttrs})
	_ = unix.Unmount(lent.mount.path(), unix.MNT_DETACH)
	return nil
}
