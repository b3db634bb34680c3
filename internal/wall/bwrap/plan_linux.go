package bwrap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A mountEntry is one mount or symlink that bubblewrap will make.
type mountEntry struct {
	layout.Mount
	// source identifies the file that a bind mount shows.
	source rootfs.PathInfo
	guard  layout.Guard
	// required marks a guard without which the sandbox must stop. A guard in a private bind mount is not required, as
	// none of the user's files are beneath it.
	required bool
	// remountReadOnly marks a tmpfs that becomes read-only once its contents are mounted.
	remountReadOnly bool
}

// A mountPlan is a sandbox's layout, translated to what bubblewrap can do. Bubblewrap follows symlinks, and creates
// any target that is missing. So the plan first inspects each target that lies in one of the host's directories,
// without following symlinks.
type mountPlan struct {
	// entries maps each target to what is mounted there.
	entries map[string]mountEntry
	// pins holds the directories that must not be renamed.
	pins map[string]bool
	// emptyFile and emptyDir are the host paths that masks show.
	emptyFile, emptyDir string
	// overSymlinks holds the files whose target is a symlink in a read-only directory. They are planned last.
	overSymlinks []mountEntry
}

// newMountPlan plans the given mounts and their covers. It writes only to private bind mounts, and to dir, which no
// sandbox can see.
func newMountPlan(mounts []layout.Mount, dir string) (*mountPlan, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	plan := &mountPlan{entries: map[string]mountEntry{}, pins: map[string]bool{}, emptyFile: dir + "/empty/file", emptyDir: dir + "/empty/dir"}
	if err := errors.Join(os.MkdirAll(plan.emptyDir, 0o755), os.WriteFile(plan.emptyFile, nil, 0o644)); err != nil { //nolint:gosec // it is empty
		return nil, err
	}
	for _, mount := range rootfs.SortMounts(mounts) {
		if err := plan.add(mountEntry{Mount: mount}); err != nil {
			if mount.Optional {
				continue
			}
			return nil, fmt.Errorf("placing %s in the sandbox: %w", mount.Target, err)
		}
		for _, c := range strongestCovers(mount.Covers) {
			if err := plan.addCover(mount, c); err != nil {
				return nil, fmt.Errorf("guarding %s: %w", path.Join(mount.Target, c.Path), err)
			}
		}
	}
	for _, entry := range plan.overSymlinks {
		if err := plan.replaceLink(entry); err != nil {
			return nil, fmt.Errorf("placing %s in the sandbox: %w", entry.Target, err)
		}
	}
	return plan, nil
}

// strongestCovers returns the strongest cover on each path, with parents before their children.
func strongestCovers(covers []layout.Cover) []layout.Cover {
	strongestFirst := []layout.Guard{layout.Mask, layout.Protect, layout.Pin}
	covers = slices.Clone(covers)
	slices.SortFunc(covers, func(a, b layout.Cover) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), slices.Index(strongestFirst, a.Guard)-slices.Index(strongestFirst, b.Guard))
	})
	return slices.CompactFunc(covers, func(a, b layout.Cover) bool { return a.Path == b.Path })
}

// parentOf returns the deepest entry above target, or the zero entry if there is only the root.
func (plan *mountPlan) parentOf(target string) mountEntry {
	for dir := path.Dir(target); dir != "/"; dir = path.Dir(dir) {
		if entry, ok := plan.entries[dir]; ok {
			return entry
		}
	}
	return mountEntry{}
}

// hostPath returns the host's path for a target that lies inside this bind mount.
func (entry mountEntry) hostPath(target string) string {
	return entry.Source + strings.TrimPrefix(target, entry.Target)
}

// put adds an entry, and removes the entries and pins that it would hide.
func (plan *mountPlan) put(entry mountEntry) {
	hidden := func(target string) bool { return host.Within(entry.Target, target) }
	maps.DeleteFunc(plan.entries, func(target string, _ mountEntry) bool { return hidden(target) })
	maps.DeleteFunc(plan.pins, func(target string, _ bool) bool { return hidden(target) })
	plan.entries[entry.Target] = entry
}

// add plans one mount, after checking its source and its target.
func (plan *mountPlan) add(entry mountEntry) (err error) {
	if entry.Kind == layout.Bind {
		entry.source, err = rootfs.Describe(entry.Source)
		if err == nil && entry.source.Type == unix.S_IFLNK {
			err = unix.ELOOP
		}
		if err != nil {
			return &fs.PathError{Op: "open", Path: entry.Source, Err: err}
		}
	}
	parent := plan.parentOf(entry.Target)
	switch parent.Kind {
	case layout.Symlink, layout.File:
		return fmt.Errorf("%s is in the way", parent.Target)
	case layout.Bind:
		if addNow, err := plan.prepareTarget(parent, entry); !addNow {
			return err
		}
	}
	// An entry that replaces a mask now hides the masked file, so it takes over the mask's guard.
	if plan.entries[entry.Target].guard == layout.Mask {
		entry.guard, entry.required = layout.Mask, plan.entries[entry.Target].required
	}
	plan.put(entry)
	return nil
}

// prepareTarget handles an entry whose target lies inside the bind mount parent, and reports whether the caller
// should add it now. If so, bubblewrap will not have to create anything in the host's directories.
func (plan *mountPlan) prepareTarget(parent, entry mountEntry) (addNow bool, err error) {
	isDir := entry.Kind == layout.Tmpfs || entry.source.Type == unix.S_IFDIR
	found, err := rootfs.Describe(parent.hostPath(entry.Target))
	isLink := err == nil && found.Type == unix.S_IFLNK
	wantsLink := entry.Kind == layout.Symlink
	hasRightType := err == nil && !isLink && isDir == (found.Type == unix.S_IFDIR)
	switch {
	case wantsLink && isLink && found.Link == entry.Source:
		// The symlink is already there.
		return false, nil
	case !wantsLink && hasRightType:
		// There is a mount point of the right type.
		return true, nil
	case parent.Private:
		// The directory belongs to the sandbox, so the target can be created in it.
		inner := entry.Mount
		inner.Target = strings.TrimPrefix(entry.Target, parent.Target)
		err := rootfs.PrepareMountPoint(parent.Source, inner, isDir)
		return err == nil && !wantsLink, err
	case isLink && !isDir && !wantsLink && !parent.Writable:
		// A file must take the place of a symlink. replaceLink does that once the other entries are known.
		plan.overSymlinks = append(plan.overSymlinks, entry)
		return false, nil
	case !errors.Is(err, unix.ENOENT):
		return false, cmp.Or(err, errors.New("something else is in the way"))
	case parent.Writable || entry.Optional:
		return false, rootfs.MissingMountPointError(parent.Mount)
	}
	err = plan.expandDir(parent, entry.Target)
	return err == nil, err
}

// replaceLink plans a file whose target is a symlink. If the symlink leads into one of the sandbox's own directories,
// the file is mounted there. This way /etc/resolv.conf, which is a symlink into /run on many systems, does not cost
// one mount for each entry of /etc.
func (plan *mountPlan) replaceLink(entry mountEntry) error {
	parent := plan.parentOf(entry.Target)
	// The directory may already have been expanded for another entry.
	if parent.Kind != layout.Bind {
		plan.put(entry)
		return nil
	}
	found, err := rootfs.Describe(parent.hostPath(entry.Target))
	if err != nil {
		return err
	}
	end := path.Clean(found.Link)
	if !path.IsAbs(end) {
		end = path.Join(path.Dir(entry.Target), end)
	}
	if _, taken := plan.entries[end]; !taken && plan.parentOf(end).Kind == layout.Tmpfs {
		entry.Target = end
	} else if err := plan.expandDir(parent, entry.Target); err != nil {
		return err
	}
	plan.put(entry)
	return nil
}

// expandDir makes room for target inside a read-only bind mount. It replaces the deepest existing directory above
// target with a tmpfs, and mounts each of that directory's entries in the tmpfs.
func (plan *mountPlan) expandDir(parent mountEntry, target string) error {
	dir := path.Dir(target)
	entries, err := os.ReadDir(parent.hostPath(dir))
	for errors.Is(err, fs.ErrNotExist) && dir != parent.Target {
		dir = path.Dir(dir)
		entries, err = os.ReadDir(parent.hostPath(dir))
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		at := path.Join(dir, entry.Name())
		child := mountEntry{Mount: layout.Mount{Kind: layout.Bind, Source: parent.hostPath(at), Target: at}}
		if _, taken := plan.entries[at]; taken {
			continue
		}
		if child.source, err = rootfs.Describe(child.Source); err != nil {
			return err
		}
		if child.source.Type == unix.S_IFLNK {
			child.Kind, child.Source = layout.Symlink, child.source.Link
		}
		plan.entries[at] = child
	}
	plan.entries[dir] = mountEntry{Mount: layout.Mount{Kind: layout.Tmpfs, Target: dir}, remountReadOnly: true}
	return nil
}

// addCover plans the mount or the pin that enforces one cover of a mount.
func (plan *mountPlan) addCover(mount layout.Mount, cover layout.Cover) error {
	target := path.Join(mount.Target, cover.Path)
	parent := plan.parentOf(target)
	alreadyHidden := parent.guard == layout.Mask && parent.Target != mount.Target
	alreadyReadOnly := cover.Guard != layout.Mask && !parent.Writable
	if alreadyHidden || alreadyReadOnly {
		return nil
	}
	entry := mountEntry{Mount: layout.Mount{Kind: layout.Bind, Source: path.Join(mount.Source, cover.Path), Target: target}, guard: cover.Guard, required: !mount.Private}
	found, err := rootfs.Describe(entry.Source)
	switch {
	case err != nil:
		return msg.WithHint(err, "if the path was being changed just now, run the command again")
	case found.Type == unix.S_IFLNK && cover.Guard == layout.Mask:
		return nil // The symlink's target has its own mask, or is not in the sandbox.
	case found.Type == unix.S_IFLNK:
		return msg.WithHint(unix.ELOOP, "if the path was being changed just now, run the command again")
	case cover.Guard == layout.Pin:
		plan.pins[target] = true
		return nil
	case cover.Guard == layout.Mask:
		entry.Source = plan.emptyFile
		if found.Type == unix.S_IFDIR {
			entry.Source = plan.emptyDir
		}
		if found, err = rootfs.Describe(entry.Source); err != nil {
			return err
		}
	case cover.Guard != layout.Protect:
		return errors.New("unknown guard")
	}
	entry.source = found
	plan.entries[target] = entry
	return nil
}
