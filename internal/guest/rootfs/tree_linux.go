package rootfs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Tree is a sandbox's file tree.
type Tree struct {
	root node
	// onImage says that root is an image, and full that commands are root with every capability.
	onImage, full bool
	// scratch holds the sources of generated files and of masks. It is the directory under the /proc mount.
	scratch             node
	emptyFile, emptyDir node
	// placed lists the entries so far, parents first.
	placed []layout.Mount
	// optional holds for the entry that is being placed.
	optional bool
	// sealed lists the mounts that are made read-only once the tree is whole.
	sealed []node
	env    []string
	// loans does not change once the tree is built. hostMounts is the mountTable from before, if there is anything to lend.
	loans      []*loan
	hostMounts map[string]string

	// guarded and substitutes are what Maintain keeps in place.
	guarded     []*guarded
	substitutes []substitute
}

// Build makes the tree.
func Build(setup protocol.Setup) (*Tree, error) {
	defer unix.Umask(unix.Umask(0))
	t, err := newTree(setup)
	if err != nil {
		return nil, err
	}
	mounts := Ordered(setup.Mounts)
	if t.onImage {
		if mounts, err = t.fitImage(setup, mounts); err != nil {
			return nil, err
		}
	}
	if err := t.addScratch(); err != nil {
		return nil, err
	}
	if err := t.addKernel(); err != nil {
		return nil, err
	}
	for _, m := range mounts {
		t.optional = m.Optional
		t.fixLoansAround(m.Target)
		err := t.add(m)
		if err == nil {
			t.placed = append(t.placed, m)
		} else if _, uncovered := errors.AsType[coverError](err); uncovered || !m.Optional {
			return nil, fmt.Errorf("placing %s in the sandbox: %w", m.Target, err)
		}
	}
	return t, nil
}

// Placed lists the entries that are in the tree.
func (t *Tree) Placed() []layout.Mount {
	if slices.Contains(t.sealed, t.root) {
		return t.placed
	}
	return append([]layout.Mount{{Kind: layout.Bind, Target: "/", Writable: true}}, t.placed...)
}

// Ordered puts parents first, and keeps the last of the entries for each target.
func Ordered(mounts []layout.Mount) []layout.Mount {
	mounts = slices.Clone(mounts)
	slices.Reverse(mounts)
	slices.SortStableFunc(mounts, func(a, b layout.Mount) int { return strings.Compare(a.Target, b.Target) })
	return slices.CompactFunc(mounts, func(a, b layout.Mount) bool { return a.Target == b.Target })
}

func newTree(setup protocol.Setup) (*Tree, error) {
	// Mounts that the host makes later would arrive without the read-only flag.
	err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Propagation: unix.MS_PRIVATE})
	if errors.Is(err, unix.ENOSYS) {
		return nil, msg.WithHint(fmt.Errorf("%w: mount_setattr", protocol.ErrUnsupported), "paddock needs Linux 5.12 or later")
	} else if err != nil {
		return nil, fmt.Errorf("%w: making the mounts private: %w", protocol.ErrPowerless, err)
	}
	t := &Tree{onImage: setup.Root != nil, full: setup.Powers == protocol.Full}
	if len(setup.LoanPaths()) > 0 {
		if t.hostMounts, err = mountTable(); err != nil {
			return nil, fmt.Errorf("listing the host's mounts: %w", err)
		}
	}
	if t.onImage {
		t.root, err = t.mountImage(*setup.Root)
	} else {
		t.root, err = newMount("tmpfs", plain, "mode=755")
	}
	if err != nil {
		return nil, err
	}
	if !t.onImage || setup.Root.ReadOnly {
		t.sealed = append(t.sealed, t.root)
	}
	// Absolute paths go on starting below this mount, so the host's tree stays in reach until Enter.
	if err := unix.MoveMount(int(t.root), "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return nil, fmt.Errorf("attaching the sandbox's root: %w", err)
	}
	return t, nil
}

func (t *Tree) addScratch() (err error) {
	if t.scratch, err = t.ownDirectory("/proc"); err != nil {
		return err
	}
	if t.emptyDir, err = t.mountPoint("/proc/empty", true); err != nil {
		return err
	}
	t.emptyFile, err = t.write("nothing", nil, 0o644)
	return err
}

// ownDirectory returns an empty directory in memory at path, which commands cannot write.
func (t *Tree) ownDirectory(path string) (node, error) {
	if !t.onImage {
		return t.mountPoint(path, true)
	}
	if err := t.addFileSystem(path, "tmpfs", plain, "mode=755"); err != nil {
		return -1, err
	}
	dir, err := t.root.open(path)
	t.sealed = append(t.sealed, dir)
	return dir, err
}

// Enter moves the process into the tree. The host's own is gone afterwards.
func (t *Tree) Enter() error {
	for _, mount := range t.sealed {
		if err := unix.MountSetattr(int(mount), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: readOnly}); err != nil {
			return err
		}
	}
	if err := unix.Fchdir(int(t.root)); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it is taken away.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

func (t *Tree) add(m layout.Mount) error {
	switch m.Kind {
	case layout.Symlink:
		return t.symlink(m.Target, m.Source)
	case layout.Tmpfs:
		options := []string{"mode=" + strconv.FormatUint(uint64(Permissions(m.Mode, 0o755)), 8)}
		if m.Size > 0 {
			options = append(options, "size="+strconv.FormatInt(m.Size, 10))
		}
		return t.addFileSystem(m.Target, "tmpfs", plain, options...)
	case layout.File:
		source, err := t.write("file-"+rand.Text()[:8], m.Data, Permissions(m.Mode, 0o644))
		if err != nil {
			return err
		}
		if t.holder(m.Target).Kind == layout.Bind {
			t.substitutes = append(t.substitutes, substitute{source, m.Target})
		}
		return t.addBind(source, m)
	case layout.Bind:
		source, err := openHost(m.Source)
		if err != nil {
			return &fs.PathError{Op: "open", Path: m.Source, Err: err}
		}
		defer source.close()
		return t.addBind(source, m)
	}
	return fmt.Errorf("unknown kind %q", m.Kind)
}

func (t *Tree) addFileSystem(path, fsType string, attrs int, options ...string) error {
	mount, err := newMount(fsType, attrs, options...)
	if err != nil {
		return err
	}
	defer mount.close()
	target, err := t.mountPoint(path, true)
	if err != nil {
		return err
	}
	defer target.close()
	return mount.attach(target)
}

func (t *Tree) addBind(source node, m layout.Mount) error {
	kind, err := source.kind()
	if err != nil {
		return err
	}
	target, err := t.mountPoint(m.Target, kind == unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer target.close()

	if holder := t.holder(m.Target); m.Kind == layout.Bind && kind != unix.S_IFDIR && !m.Writable && holder.Kind == layout.Bind && !holder.Private {
		if err := t.keep(source, m.Target); err != nil {
			return err
		}
	}
	if len(m.Covers) > 0 {
		return t.addGuarded(source, target, m)
	}
	mount, err := source.clone(attributes(m))
	if err != nil {
		return err
	}
	defer mount.close()
	if err := mount.attach(target); err != nil {
		return err
	}
	t.lend(source, mount, m)
	return nil
}

func attributes(m layout.Mount) uint64 {
	if m.Writable {
		return plain
	}
	return readOnly
}

func (t *Tree) addGuarded(source, target node, m layout.Mount) (err error) {
	g := &guarded{hidden: -1, guards: map[string]layout.Guard{}}
	if g.mount, err = source.clone(attributes(m)); err != nil {
		return err
	}
	if m.Writable {
		if g.hidden, err = source.clone(readOnly); err != nil {
			return err
		}
		if err := g.hidden.attach(target); err != nil {
			return err
		}
	}
	if err := g.mount.attach(target); err != nil {
		return coverError{err}
	}
	t.lend(source, g.mount, m)
	if err := t.showCoveredLoans(g, m); err != nil {
		return coverError{err}
	}
	t.guarded = append(t.guarded, g)
	for _, name := range g.add(m.Covers) {
		if err := t.place(g, name); err != nil {
			return coverError{err}
		}
	}
	return nil
}

// write makes a file in the scratch directory.
func (t *Tree) write(name string, data []byte, mode uint32) (node, error) {
	fd, err := unix.Openat(int(t.scratch), name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_CLOEXEC, mode)
	if err != nil {
		return -1, err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return -1, err
	}
	return t.scratch.open(name)
}

// Permissions returns the bits of mode, or of fallback if it is zero, as the kernel takes them.
func Permissions(mode, fallback fs.FileMode) uint32 {
	mode = cmp.Or(mode, fallback)
	if mode&fs.ModeSticky != 0 {
		return uint32(mode.Perm()) | unix.S_ISVTX
	}
	return uint32(mode &^ fs.ModeType & 0o1777)
}
