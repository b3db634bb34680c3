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

// ownerSample is how many of a lent directory's entries, nearest first, are checked for their owner. All would slow the start.
const ownerSample = 256

// A loan is a layout.Loan that is mounted.
type loan struct {
	layout.Loan
	// target is where it was mounted. It may have been renamed since.
	target string
	mount  node
	// mountID and bindID are those of the overlay, and of the Bind that it is mounted in.
	mountID, bindID uint64
	// movable says that it can be renamed and removed. Only then are upper and work open, on one mount that no command sees.
	movable     bool
	upper, work node
}

// lend mounts the loans of m, whose source is shown by the attached mount bind. It leaves out those that fail.
func (t *Tree) lend(source, bind node, m layout.Mount) {
	var loans []*loan
	for _, planned := range m.Lent {
		if l, err := t.mountLoan(source, bind, planned, m.Writable); err == nil {
			l.target = path.Join(m.Target, l.Path)
			loans = append(loans, l)
		}
	}
	t.loans = append(t.loans, loans...)
	if len(loans) > 0 && m.Writable {
		openLayers(m, loans)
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
	// An overlay that cannot use its work directory is made all the same, read-only.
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

func (t *Tree) newOverlay(upper node, planned layout.Loan, writable bool) (node, error) {
	// An overlay would show what lies beneath such a mount, which the user does not see.
	prefix := escapeMount([]byte(planned.Lower)) + "/"
	for point := range t.hostMounts {
		if strings.HasPrefix(point, prefix) {
			return -1, errors.New("something is mounted in it")
		}
	}
	// The kernel would go on without extended attributes, and then fail to replace a directory.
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
	// The layers go by descriptor, so that no character in their paths means anything. The host reads the upper
	// by itself, so nothing in it may refer to the lower. Without volatile, the unmount would sync the whole disk.
	return newMount("overlay", int(attributes(layout.Mount{Writable: writable})),
		"lowerdir="+lower.path(), "upperdir="+upper.path(), "workdir="+work.path(),
		"userxattr", "volatile", "index=off", "metacopy=off", "redirect_dir=nofollow")
}

// checkOwners looks for what the user could change on the host, but not through an overlay, which
// must give its copy the same owner and group. Another's file that is only to be read does no harm.
func checkOwners(lower node) error {
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	queue := []string{"."}
	for i := 0; i < len(queue); i++ {
		var stat unix.Stat_t
		if unix.Fstatat(int(lower), queue[i], &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			continue
		}
		if stat.Uid == uid && stat.Gid != gid || stat.Uid != uid && stat.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0 {
			return fmt.Errorf("%s has another owner or group", queue[i])
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR || len(queue) >= ownerSample {
			continue
		}
		names, err := lower.firstNames(queue[i], ownerSample-len(queue))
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

// openLayers makes loans movable. Their layers are opened on a mount of their own, which
// lasts with the guest, so that no descriptor leads back to the rest of the host's tree.
func openLayers(m layout.Mount, loans []*loan) {
	dir := m.LayersDir()
	found, err := openHost(dir)
	if err != nil {
		return
	}
	defer found.close()
	layers, err := found.clone(plain | unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return
	}
	for _, l := range loans {
		if l.upper, err = layers.open(strings.TrimPrefix(path.Join(m.Source, l.Path), dir)); err != nil {
			continue
		}
		if l.work, err = layers.open(strings.TrimPrefix(l.Work, dir)); err != nil {
			l.upper.close()
			continue
		}
		l.movable = true
	}
}

// showCoveredLoans repeats in g's hidden copy each loan that has a cover, so that the directories above that can be pinned.
func (t *Tree) showCoveredLoans(g *guarded, m layout.Mount) error {
	for _, l := range t.loans {
		covered := slices.ContainsFunc(m.Covers, func(c layout.Cover) bool { return host.Within(l.target, path.Join(m.Target, c.Path)) })
		if !covered || l.bindID != g.mount.mountID() || g.hidden < 0 {
			continue
		}
		l.movable = false
		target, err := g.hidden.open(l.Path)
		if err != nil {
			return err
		}
		err = l.mount.bind(target, readOnly)
		target.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// fixLoansAround keeps in its place each loan that holds the entry at target.
func (t *Tree) fixLoansAround(target string) {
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

// Refresh has every loan look its names up anew. To reconfigure a file system, even with no change, drops those that are not in use.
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

// CopyUp has the overlay of the loan whose Path is loanPath make dir in its upper layer.
func (t *Tree) CopyUp(loanPath, dir string) error {
	i := slices.IndexFunc(t.loans, func(l *loan) bool { return l.Path == loanPath })
	if i < 0 {
		return fmt.Errorf("%s is not lent", loanPath)
	}
	found, err := t.loans[i].mount.open(path.Clean(dir) + "/.")
	if err == nil {
		defer found.close()
		// This changes nothing, but the overlay must prepare for a change.
		err = unix.Fchownat(int(found), "", -1, -1, unix.AT_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("copying up %s: %w", path.Join(loanPath, dir), err)
	}
	return nil
}
