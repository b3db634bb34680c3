package hostfs

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A mountSet collects the paths to show and to hide, in any order, and then works out the fewest mounts that achieve
// that. Its maps are keyed by real paths.
type mountSet struct {
	host.Host
	// binds holds the paths to mount. The value is true if the start must fail when the mount does.
	binds map[string]bool
	// links maps each symbolic link to recreate inside to its target.
	links map[string]string
	// files maps each generated file to its content.
	files  map[string][]byte
	hidden map[string]bool
	// linkFree caches the trusted paths that are known to exist and to contain no link.
	linkFree map[string]bool
}

func newMountSet(h host.Host) *mountSet {
	return &mountSet{
		Host: h, binds: map[string]bool{}, links: map[string]string{}, files: map[string][]byte{},
		hidden: map[string]bool{}, linkFree: map[string]bool{"/": true},
	}
}

// resolve is a faster Host.Resolve. It needs only one system call in the usual case, where the path contains no link
// and its parent has been seen before.
func (set *mountSet) resolve(path string) (string, []host.Link, error) {
	if filepath.IsAbs(path) && filepath.Clean(path) == path && set.Trusts(path) {
		switch err := set.checkLinkFree(path); {
		case err == nil:
			return path, nil, nil
		case errors.Is(err, fs.ErrNotExist):
			return "", nil, err
		}
	}
	return set.Resolve(path)
}

// checkLinkFree returns nil if path exists and none of its components is a link. It returns ELOOP if one is.
func (set *mountSet) checkLinkFree(path string) error {
	if set.linkFree[path] {
		return nil
	}
	if err := set.checkLinkFree(parent(path)); err != nil {
		return err
	}
	var text [1]byte
	switch _, err := syscall.Readlink(path, text[:]); {
	case err == nil:
		return syscall.ELOOP
	case !errors.Is(err, syscall.EINVAL):
		return err
	}
	set.linkFree[path] = true
	return nil
}

// follow resolves path and keeps the links on the way, so that the same path works inside.
func (set *mountSet) follow(path string) (string, bool) {
	resolved, links, err := set.resolve(path)
	set.keepLinks(links)
	return resolved, err == nil
}

// keepLinks arranges for links to be recreated inside.
func (set *mountSet) keepLinks(links []host.Link) {
	for _, link := range links {
		set.links[link.Path] = link.Text
	}
}

// show makes path and everything below it visible, and returns its real path. It returns false if path is missing,
// untrusted or too broad.
func (set *mountSet) show(path string) (string, bool) {
	resolved, links, err := set.resolve(path)
	if err != nil || set.tooBroad(resolved) {
		return "", false
	}
	set.keepLinks(links)
	set.bind(resolved)
	return resolved, true
}

// bind adds an optional mount for a real path, unless the path is already visible or belongs to the kernel.
func (set *mountSet) bind(resolved string) {
	if !set.visible(resolved) && !isKernelPath(resolved) {
		set.binds[resolved] = false
	}
}

// hide masks the file or directory that path leads to, if that turns out to be visible. It skips a path that the user
// cannot open anyway.
func (set *mountSet) hide(path string) {
	const read, search = 4, 1
	err := syscall.Access(path, read)
	if os.IsPermission(err) {
		err = syscall.Access(path, search)
	}
	if err != nil {
		return
	}
	if resolved, _, err := set.resolve(path); err == nil {
		set.hidden[resolved] = true
	}
}

// tooBroad reports whether dir holds many unrelated things, as the home or /tmp does. Such a directory is never shown
// as a whole.
func (set *mountSet) tooBroad(dir string) bool {
	if host.Within(dir, set.RealHome) {
		return true
	}
	switch strings.TrimPrefix(dir, set.RealHome+"/") {
	case "/home", "/media", "/mnt", "/run", "/srv", "/tmp", "/var", "/var/lib", "/var/tmp",
		".cache", ".config", ".local", ".local/share", ".local/state", "Desktop", "Documents", "Downloads":
		return true
	}
	return false
}

func isKernelPath(path string) bool {
	return host.Within("/proc", path) || host.Within("/sys", path) || host.Within("/dev", path)
}

// enclosingBind returns the nearest bind mount at or above path. For a path in the home it ignores mounts above the
// home, because the private home covers them.
func (set *mountSet) enclosingBind(path string) (string, bool) {
	for ; path != set.RealHome && len(path) > 1; path = parent(path) {
		if _, ok := set.binds[path]; ok {
			return path, true
		}
	}
	return "", false
}

// visible reports whether a real path lies in one of the bind mounts.
func (set *mountSet) visible(resolved string) bool {
	_, ok := set.enclosingBind(resolved)
	return ok
}

// masked reports whether path is, or lies in, a hidden path that would otherwise be visible.
func (set *mountSet) masked(path string) bool {
	for ; path != set.RealHome && len(path) > 1; path = parent(path) {
		if set.hidden[path] && set.visible(path) {
			return true
		}
	}
	return false
}

// unmaskPathTo makes it possible to mount something at dir, because nothing can be mounted inside a mask. It replaces
// each mask above dir with masks on the entries of the masked directory.
func (set *mountSet) unmaskPathTo(dir string) {
	above := parent(dir)
	if above == dir {
		return
	}
	set.unmaskPathTo(above)
	if !set.hidden[above] {
		return
	}
	entries, complete := listDir(above)
	if !complete {
		return
	}
	delete(set.hidden, above)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSymlink {
			set.hidden[filepath.Join(above, entry.Name())] = true
		}
	}
}

// mounts returns the mounts for everything that has been collected, sorted by target. It modifies set, so it must be
// called last.
func (set *mountSet) mounts() []layout.Mount {
	for _, dir := range append([]string{set.RealHome}, set.Untrusted...) {
		if set.masked(parent(dir)) {
			set.unmaskPathTo(dir)
			// The caller either mounts something on an untrusted directory or covers it.
			delete(set.hidden, dir)
		}
	}
	maps.DeleteFunc(set.binds, func(path string, _ bool) bool { return set.hidden[path] || set.visible(parent(path)) })
	covers := map[string][]layout.Cover{}
	for _, path := range slices.Sorted(maps.Keys(set.hidden)) {
		if bind, ok := set.enclosingBind(path); ok && !set.masked(parent(path)) {
			covers[bind] = append(covers[bind], layout.Cover{Path: path[len(bind)+1:], Guard: layout.Mask})
		}
	}
	var mounts []layout.Mount
	for path, needed := range set.binds {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Target: path, Source: path, Optional: !needed, Covers: covers[path]})
	}
	for path, data := range set.files {
		if !set.masked(path) {
			mounts = append(mounts, layout.Mount{Kind: layout.File, Target: path, Data: data})
		}
	}
	// homeLinks are the links in the home whose destination is visible only in part.
	var homeLinks []string
	for _, path := range slices.Sorted(maps.Keys(set.links)) {
		switch {
		case set.visible(path) || isKernelPath(path):
		case host.Within(set.RealHome, path) && !set.leadsToVisible(path):
			homeLinks = append(homeLinks, path)
		default:
			mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: path, Source: set.links[path], Optional: true})
		}
	}
	for _, link := range homeLinks {
		mounts = append(mounts, set.mountsBelowLink(link, mounts)...)
	}
	slices.SortStableFunc(mounts, func(a, b layout.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

func (set *mountSet) leadsToVisible(path string) bool {
	resolved, _, err := set.resolve(path)
	return err == nil && set.visible(resolved)
}

// mountsBelowLink takes a link in the home, and repeats below its path the mounts that lie below its destination. If
// ~/.cargo links to another disk, for example, it must still be a real directory of the private home inside, or cargo
// would have nowhere to write.
func (set *mountSet) mountsBelowLink(link string, mounts []layout.Mount) (copies []layout.Mount) {
	dest, _, err := set.resolve(link)
	if err != nil {
		return nil
	}
	for _, m := range mounts {
		if rest, ok := strings.CutPrefix(m.Target, dest+"/"); ok {
			m.Target = filepath.Join(link, rest)
			copies = append(copies, m)
		}
	}
	return copies
}

// parent is like filepath.Dir for a clean absolute path, but avoids the cost of cleaning the result.
func parent(path string) string {
	return path[:max(1, strings.LastIndexByte(path, '/'))]
}
