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
func (t *mountSet) resolve(path string) (string, []host.Link, error) {
	if filepath.IsAbs(path) && filepath.Clean(path) == path && t.Trusts(path) {
		switch err := t.checkLinkFree(path); {
		case err == nil:
			return path, nil, nil
		case errors.Is(err, fs.ErrNotExist):
			return "", nil, err
		}
	}
	return t.Resolve(path)
}

// checkLinkFree returns nil if path exists and none of its components is a link. It returns ELOOP if one is.
func (t *mountSet) checkLinkFree(path string) error {
	if t.linkFree[path] {
		return nil
	}
	if err := t.checkLinkFree(parent(path)); err != nil {
		return err
	}
	var text [1]byte
	switch _, err := syscall.Readlink(path, text[:]); {
	case err == nil:
		return syscall.ELOOP
	case !errors.Is(err, syscall.EINVAL):
		return err
	}
	t.linkFree[path] = true
	return nil
}

// follow resolves path and keeps the links on the way, so that the same path works inside.
func (t *mountSet) follow(path string) (string, bool) {
	resolved, links, err := t.resolve(path)
	t.keepLinks(links)
	return resolved, err == nil
}

// keepLinks arranges for links to be recreated inside.
func (t *mountSet) keepLinks(links []host.Link) {
	for _, link := range links {
		t.links[link.Path] = link.Text
	}
}

// show makes path and everything below it visible, and returns its real path. It returns false if path is missing,
// untrusted or too broad.
func (t *mountSet) show(path string) (string, bool) {
	resolved, links, err := t.resolve(path)
	if err != nil || t.tooBroad(resolved) {
		return "", false
	}
	t.keepLinks(links)
	t.bind(resolved)
	return resolved, true
}

// bind adds an optional mount for a real path, unless the path is already visible or belongs to the kernel.
func (t *mountSet) bind(resolved string) {
	if !t.visible(resolved) && !isKernelPath(resolved) {
		t.binds[resolved] = false
	}
}

// hide masks the file or directory that path leads to, if that turns out to be visible. It skips a path that the user
// cannot open anyway.
func (t *mountSet) hide(path string) {
	const read, search = 4, 1
	err := syscall.Access(path, read)
	if os.IsPermission(err) {
		err = syscall.Access(path, search)
	}
	if err != nil {
		return
	}
	if resolved, _, err := t.resolve(path); err == nil {
		t.hidden[resolved] = true
	}
}

// tooBroad reports whether dir holds many unrelated things, as the home or /tmp does. Such a directory is never shown
// as a whole.
func (t *mountSet) tooBroad(dir string) bool {
	if host.Within(dir, t.RealHome) {
		return true
	}
	switch strings.TrimPrefix(dir, t.RealHome+"/") {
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
func (t *mountSet) enclosingBind(path string) (string, bool) {
	for ; path != t.RealHome && len(path) > 1; path = parent(path) {
		if _, ok := t.binds[path]; ok {
			return path, true
		}
	}
	return "", false
}

// visible reports whether a real path lies in one of the bind mounts.
func (t *mountSet) visible(resolved string) bool {
	_, ok := t.enclosingBind(resolved)
	return ok
}

// masked reports whether path is, or lies in, a hidden path that would otherwise be visible.
func (t *mountSet) masked(path string) bool {
	for ; path != t.RealHome && len(path) > 1; path = parent(path) {
		if t.hidden[path] && t.visible(path) {
			return true
		}
	}
	return false
}

// unmaskPathTo makes it possible to mount something at dir, because nothing can be mounted inside a mask. It replaces
// each mask above dir with masks on the entries of the masked directory.
func (t *mountSet) unmaskPathTo(dir string) {
	above := parent(dir)
	if above == dir {
		return
	}
	t.unmaskPathTo(above)
	if !t.hidden[above] {
		return
	}
	entries, complete := listDir(above)
	if !complete {
		return
	}
	delete(t.hidden, above)
	for _, entry := range entries {
		if entry.Type() != fs.ModeSymlink {
			t.hidden[filepath.Join(above, entry.Name())] = true
		}
	}
}

// mounts returns the mounts for everything that has been collected, sorted by target. It modifies t, so it must be
// called last.
func (t *mountSet) mounts() []layout.Mount {
	for _, dir := range append([]string{t.RealHome}, t.Untrusted...) {
		if t.masked(parent(dir)) {
			t.unmaskPathTo(dir)
			// The caller either mounts something on an untrusted directory or covers it.
			delete(t.hidden, dir)
		}
	}
	maps.DeleteFunc(t.binds, func(path string, _ bool) bool { return t.hidden[path] || t.visible(parent(path)) })
	covers := map[string][]layout.Cover{}
	for _, path := range slices.Sorted(maps.Keys(t.hidden)) {
		if bind, ok := t.enclosingBind(path); ok && !t.masked(parent(path)) {
			covers[bind] = append(covers[bind], layout.Cover{Path: path[len(bind)+1:], Guard: layout.Mask})
		}
	}
	var mounts []layout.Mount
	for path, needed := range t.binds {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Target: path, Source: path, Optional: !needed, Covers: covers[path]})
	}
	for path, data := range t.files {
		if !t.masked(path) {
			mounts = append(mounts, layout.Mount{Kind: layout.File, Target: path, Data: data})
		}
	}
	// homeLinks are the links in the home whose destination is visible only in part.
	var homeLinks []string
	for _, path := range slices.Sorted(maps.Keys(t.links)) {
		switch {
		case t.visible(path) || isKernelPath(path):
		case host.Within(t.RealHome, path) && !t.leadsToVisible(path):
			homeLinks = append(homeLinks, path)
		default:
			mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: path, Source: t.links[path], Optional: true})
		}
	}
	for _, link := range homeLinks {
		mounts = append(mounts, t.mountsBelowLink(link, mounts)...)
	}
	slices.SortStableFunc(mounts, func(a, b layout.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

func (t *mountSet) leadsToVisible(path string) bool {
	resolved, _, err := t.resolve(path)
	return err == nil && t.visible(resolved)
}

// mountsBelowLink takes a link in the home, and repeats below its path the mounts that lie below its destination. If
// ~/.cargo links to another disk, for example, it must still be a real directory of the private home inside, or cargo
// would have nowhere to write.
func (t *mountSet) mountsBelowLink(link string, mounts []layout.Mount) (copies []layout.Mount) {
	dest, _, err := t.resolve(link)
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
