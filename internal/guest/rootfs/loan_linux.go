package rootfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ownerSampleSize is how many entries of a lent directory, breadth first, have their owner checked. Checking all would
// slow the start.
const ownerSampleSize = 256

// A loan is a layout.Loan that has been mounted.
type loan struct {
	layout.Loan
	// target is where the loan was first mounted. A command may have renamed it since.
	target string
	mount  node
	// mountID identifies the overlay, and bindID the Bind that the overlay is mounted in.
	mountID, bindID uint64
	// movable is true if commands can rename and remove the loan. upper and work are valid only then. They are open on
	// one mount that no command can see.
	movable     bool
	upper, work node
}

// mountLoans mounts the loans of an entry, and skips any that fail. source is the entry's source directory, and bind is
// the attached mount of it.
func (t *Tree) mountLoans(source, bind node, entry layout.Mount) {
	var loans []*loan
	for _, planned := range entry.Lent {
		if l, err := t.mountLoan(source, bind, planned, entry.Writable); err == nil {
			l.target = path.Join(entry.Target, l.Path)
			loans = append(loans, l)
		}
	}
	t.loans = append(t.loans, loans...)
	if len(loans) > 0 && entry.Writable {
		openLayers(entry, loans)
	}
}

func (t *Tree) mountLoan(source, bind node, planned layout.Loan, writable bool) (*loan, error) {
	upper, err := source.open(planned.Path)
	if err != nil {
		return nil, err
	}
	defer upper.close()
	target, err := bind.open(planned.Path)
	if err != nil {
		return nil, err
	}
	defer target.close()
	if !target.sameAs(upper) || target.isMount() || target.mountID() != bind.mountID() {
		return nil, errors.New("it is not a directory of the Bind's own")
	}
	mount, err := t.newOverlay(upper, planned, writable)
	if err != nil {
		return nil, err
	}
	// If the kernel cannot use the work directory, it still creates the overlay, but read-only.
	if writable && mount.isReadOnly() {
		err = unix.EROFS
	} else {
		err = mount.attach(target)
	}
	if err != nil {
		mount.close()
		return nil, err
	}
	return &loan{Loan: planned, mount: mount, mountID: mount.mountID(), bindID: bind.mountID()}, nil
}

// newOverlay returns a detached overlay for a loan, or an error if the overlay would not behave like the lent
// directory.
func (t *Tree) newOverlay(upper node, planned layout.Loan, writable bool) (node, error) {
	// An overlay would show the files underneath a mount in the lent directory, which the user does not see.
	prefix := escapeMount([]byte(planned.Lower)) + "/"
	for point := range t.hostMounts {
		if strings.HasPrefix(point, prefix) {
			return -1, errors.New("something is mounted in it")
		}
	}
	// The kernel would mount the overlay without extended attributes, and later fail to replace a directory in it.
	if _, err := unix.Getxattr(upper.path(), "user.overlay.opaque", nil); errors.Is(err, unix.EOPNOTSUPP) {
		return -1, err
	}
	lower, err := openHost(planned.Lower)
	if err != nil {
		return -1, err
	}
	defer lower.close()
	if writable {
		if err := checkOwners(lower); err != nil {
			return -1, err
		}
	}
	work, err := openHost(planned.Work)
	if err != nil {
		return -1, err
	}
	defer work.close()
	// The layers are passed by descriptor, so that no character in their paths has a special meaning. The host reads
	// the upper layer on its own, so the options keep anything in it from referring to the lower layer. Without
	// "volatile", the unmount would sync the whole disk.
	return newMount("overlay", int(mountAttrs(layout.Mount{Writable: writable})),
		"lowerdir="+lower.path(), "upperdir="+upper.path(), "workdir="+work.path(),
		"userxattr", "volatile", "index=off", "metacopy=off", "redirect_dir=nofollow")
}

// checkOwners looks for files that the user could change on the host but not through an overlay, which must give its
// copy the same owner and group. Another user's file that is only readable does no harm.
func checkOwners(lower node) error {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	queue := []string{"."}
	for i := 0; i < len(queue); i++ {
		var stat unix.Stat_t
		if unix.Fstatat(int(lower), queue[i], &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			continue
		}
		ownInOtherGroup := stat.Uid == uid && stat.Gid != gid
		othersButWritable := stat.Uid != uid && stat.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0
		if ownInOtherGroup || othersButWritable {
			return fmt.Errorf("%s has another owner or group", queue[i])
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR || len(queue) >= ownerSampleSize {
			continue
		}
		names, err := lower.firstNames(queue[i], ownerSampleSize-len(queue))
		if err != nil && i == 0 {
			return err
		}
		for _, name := range names {
			queue = append(queue, path.Join(queue[i], name))
		}
	}
	return nil
}

// firstNames lists up to limit entries of the directory at name below n.
func (n node) firstNames(name string, limit int) ([]string, error) {
	fd, err := unix.Openat2(int(n), name, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, err := dir.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return names, err
}

// openLayers opens the upper and work directories of loans, which makes them movable. The directories are opened on a
// separate mount that lasts as long as the guest, so that no descriptor leads back to the rest of the host's tree.
func openLayers(entry layout.Mount, loans []*loan) {
	dir := entry.LayersDir()
	found, err := openHost(dir)
	if err != nil {
		return
	}
	defer found.close()
	layers, err := found.clone(defaultAttrs | unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return
	}
	for _, lent := range loans {
		if lent.upper, err = layers.open(strings.TrimPrefix(path.Join(entry.Source, lent.Path), dir)); err != nil {
			continue
		}
		if lent.work, err = layers.open(strings.TrimPrefix(lent.Work, dir)); err != nil {
			lent.upper.close()
			continue
		}
		lent.movable = true
	}
}

// showCoveredLoans also mounts each loan that contains a cover in the hidden copy of g, so that the directories above
// the cover can be pinned.
func (t *Tree) showCoveredLoans(g *guardedMount, m layout.Mount) error {
	for _, lent := range t.loans {
		covered := slices.ContainsFunc(m.Covers, func(c layout.Cover) bool { return host.Within(lent.target, path.Join(m.Target, c.Path)) })
		if !covered || lent.bindID != g.mount.mountID() || g.hidden < 0 {
			continue
		}
		lent.movable = false
		target, err := g.hidden.open(lent.Path)
		if err != nil {
			return err
		}
		err = lent.mount.bind(target, readOnlyAttrs)
		target.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// pinLoansContaining makes every loan that contains target immovable.
func (t *Tree) pinLoansContaining(target string) {
	for _, l := range t.loans {
		l.movable = l.movable && !host.Within(l.target, target)
	}
}

// Unlent returns the Path of each of setup's loans that Build could not mount.
func (t *Tree) Unlent(setup protocol.Setup) (paths []string) {
	for _, m := range setup.Mounts {
		for _, planned := range m.Lent {
			if !slices.ContainsFunc(t.loans, func(l *loan) bool { return l.Loan == planned }) {
				paths = append(paths, planned.Path)
			}
		}
	}
	return paths
}

// Refresh makes every loan look its names up again. Reconfiguring a file system, even without a change, drops the
// cached names that are not in use.
func (t *Tree) Refresh() error {
	var errs []error
	for _, l := range t.loans {
		context, err := unix.Fspick(int(l.mount), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
		if err == nil {
			err = unix.FsconfigReconfigure(context)
			unix.Close(context)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("refreshing %s: %w", l.Path, err))
		}
	}
	return errors.Join(errs...)
}

// CopyUp makes the overlay of the loan whose Path is loanPath create dir in its upper layer.
func (t *Tree) CopyUp(loanPath, dir string) error {
	i := slices.IndexFunc(t.loans, func(l *loan) bool { return l.Path == loanPath })
	if i < 0 {
		return fmt.Errorf("%s is not lent", loanPath)
	}
	found, err := t.loans[i].mount.open(path.Clean(dir) + "/.")
	if err == nil {
		defer found.close()
		// This chown changes nothing, but the overlay must copy the directory up before any change.
		err = unix.Fchownat(int(found), "", -1, -1, unix.AT_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("copying up %s: %w", path.Join(loanPath, dir), err)
	}
	return nil
}
