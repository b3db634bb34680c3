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

// removedName, in a loan's Work, is where its upper layer goes when the loan is removed.
const removedName = "removed"

// A Mover renames and removes lent directories for commands. The kernel would refuse, as they are mount points.
//
// It refuses only for a mount point of the caller's own mount namespace. So the Mover works on a thread whose namespace
// has every mount but the loans. A loan moves with its directory, in one step, and is never taken off its upper layer:
// a command that saw that layer even for a moment could keep it open, and delete the whiteouts that hide secrets.
//
// The thread has no capabilities, and is given only single names in directories of the loan or of its Bind. So permissions,
// read-only mounts and covers hold as they do for the caller. Landlock rules that a command has put on itself do not.
type Mover struct {
	root  node
	loans []*loan
	jobs  chan func()
	err   error // why the thread cannot work; touched by the thread alone
}

// NewMover returns nil if no loan can be moved. It must be called after Enter.
func (t *Tree) NewMover() *Mover {
	loans := slices.DeleteFunc(slices.Clone(t.loans), func(l *loan) bool { return !l.movable })
	if len(loans) == 0 {
		return nil
	}
	m := &Mover{root: t.root, loans: loans, jobs: make(chan func())}
	go m.work(slices.Clone(loans), func() {})
	return m
}

// work takes a thread for good, and calls locked once it has one.
func (m *Mover) work(loans []*loan, locked func()) {
	runtime.LockOSThread()
	locked()
	if unix.Gettid() == os.Getpid() {
		// /proc/self shows the first thread's mounts, so that one is only held until another is taken.
		taken := make(chan struct{})
		go m.work(loans, func() { close(taken) })
		<-taken
		runtime.UnlockOSThread()
		return
	}
	if m.err = unix.Unshare(unix.CLONE_NEWNS); m.err == nil {
		for _, l := range loans {
			l.unmountCopy()
		}
		m.err = confine.DropPrivileges()
	}
	for job := range m.jobs {
		job()
	}
}

// unmountCopy takes the loan out of the calling thread's new namespace. If that fails, it stays as busy as any mount point.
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

// do calls f on the thread.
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

// An entry is a name in a directory that is open.
type entry struct {
	dir  node
	name string
}

// stat follows no link, but does enter a mount.
func (e entry) stat() (stat unix.Statx_t, err error) {
	err = unix.Statx(int(e.dir), e.name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat)
	return stat, err
}

func (e entry) rename(to entry, flags uint) error {
	return unix.Renameat2(int(e.dir), e.name, int(to.dir), to.name, flags)
}

func isDir(stat unix.Statx_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// Handle answers a call that concerns a loan, and leaves any other to the kernel.
func (m *Mover) Handle(call *confine.Call) error {
	source, err := call.Source()
	if err != nil || !m.mayConcern(source, call.Remove) {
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

// mayConcern sorts out almost every call with one look: all renames of files, and the removal of any plain directory.
func (m *Mover) mayConcern(source confine.Path, remove bool) bool {
	stat, err := entry{unix.AT_FDCWD, source.Base + "/" + source.Name}.stat()
	return err == nil && isDir(stat) && (!remove || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0)
}

// resolve opens the directory that holds a caller's path. A link in /proc would lead to the guest's own descriptors, so none is followed.
func (m *Mover) resolve(p confine.Path) (entry, error) {
	parent, name := path.Split(strings.TrimRight(p.Name, "/"))
	if name == "" || name == "." || name == ".." {
		return entry{}, unix.EINVAL
	}
	fd, err := unix.Open(p.Base, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return entry{}, err
	}
	base := node(fd)
	defer base.close()
	if path.IsAbs(parent) && (base.mountID() != m.root.mountID() || !base.sameAs(m.root)) {
		return entry{}, unix.EXDEV // the caller has a root of its own
	}
	fd, err = unix.Openat2(fd, parent+".", &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return entry{node(fd), name}, err
}

// loanAt returns the loan that is mounted at e, if any.
func (m *Mover) loanAt(e entry) *loan {
	stat, err := e.stat()
	if l := m.loanOf(stat.Mnt_id); err == nil && l != nil && e.dir.mountID() == l.bindID {
		return l
	}
	return nil
}

func (m *Mover) loanOf(mountID uint64) *loan {
	for _, l := range m.loans {
		if l.mountID == mountID {
			return l
		}
	}
	return nil
}

func (m *Mover) rename(from, to entry, flags uint) error {
	mountID := from.dir.mountID()
	if to.dir.mountID() != mountID || flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return confine.ErrContinue
	}
	if m.loanOf(mountID) != nil {
		return m.do(func() error { return renameInLoan(from, to, flags) })
	}
	moved, replaced := m.loanAt(from), m.loanAt(to)
	if moved == replaced || moved == nil && !from.isPlainDir() {
		return confine.ErrContinue
	}
	if replaced == nil && to.dir.holds(to.name, node.isMount) {
		return unix.EBUSY
	}
	if replaced != nil && flags == 0 {
		if err := m.remove(replaced, to.name); err != nil {
			return err
		}
	}
	return m.do(func() error { return from.rename(to, flags) })
}

func (e entry) isPlainDir() bool {
	stat, err := e.stat()
	return err == nil && isDir(stat) && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

// remove takes away a loan that looks empty, and is now called name. Its upper layer leaves the Bind in one step, as the host
// would take an emptied one for a loan with no changes. The whiteouts stay in it, as a command may still have the loan open.
func (m *Mover) remove(l *loan, name string) error {
	names, err := l.mount.firstNames(".", 1)
	if err != nil {
		return err
	} else if len(names) > 0 {
		return unix.ENOTEMPTY
	}
	err = m.do(func() error {
		fd, err := unix.Openat(int(l.upper), "..", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		parent := node(fd)
		defer parent.close()
		if !parent.holds(name, l.upper.sameAs) {
			return unix.ENOENT // the host has just moved it
		}
		return entry{parent, name}.rename(entry{l.work, removedName}, unix.RENAME_NOREPLACE)
	})
	if err != nil {
		return err
	}
	m.loans = slices.DeleteFunc(m.loans, func(other *loan) bool { return other == l })
	// No path leads to the mount now. A command that is still in it should fail to write, as in any removed directory.
	_ = unix.MountSetattr(int(l.mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly})
	_ = unix.Unmount(l.mount.path(), unix.MNT_DETACH)
	return nil
}
