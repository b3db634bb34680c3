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

// A tree collects what is to be shown and hidden, in any order, and then works out the fewest mounts that do it.
// Its maps are keyed by real paths.
type tree struct {
	host.Host
	binds  map[string]bool // true if the start must fail without it
	links  map[string]string
	files  map[string][]byte
	hidden map[string]bool
	// plain holds the trusted paths that are known to exist with no link in them.
	plain map[string]bool
}

func newTree(h host.Host) *tree {
	return &tree{
		Host: h, binds: map[string]bool{}, links: map[string]string{}, files: map[string][]byte{},
		hidden: map[string]bool{}, plain: map[string]bool{"/": true},
	}
}

// resolve is Host.Resolve, at one system call for the usual path: it has no link, and its parent was seen before.
func (t *tree) resolve(path string) (string, []host.Link, error) {
	if filepath.IsAbs(path) && filepath.Clean(path) == path && t.Trusts(path) {
		switch err := t.checkPlain(path); {
		case err == nil:
			return path, nil, nil
		case errors.Is(err, fs.ErrNotExist):
			return "", nil, err
		}
	}
	return t.Resolve(path)
}

func (t *tree) checkPlain(path string) error {
	if t.plain[path] {
		return nil
	}
	if err := t.checkPlain(parent(path)); err != nil {
		return err
	}
	var text [1]byte
	switch _, err := syscall.Readlink(path, text[:]); {
	case err == nil:
		return syscall.ELOOP
	case !errors.Is(err, syscall.EINVAL):
		return err
	}
	t.plain[path] = true
	return nil
}

// follow resolves path and keeps the links on the way, so that the same spelling works inside.
func (t *tree) follow(path string) (string, bool) {
	resolved, links, err := t.resolve(path)
	t.keep(links)
	return resolved, err == nil
}

func (t *tree) keep(links []host.Link) {
	for _, link := range links {
		t.links[link.Path] = link.Text
	}
}

// show makes path and all below it visible, unless it is missing, untrusted or too wide.
func (t *tree) show(path string) (string, bool) {
	resolved, links, err := t.resolve(path)
	if err != nil || t.wide(resolved) {
		return "", false
	}
	t.keep(links)
	t.bind(resolved)
	return resolved, true
}

func (t *tree) bind(resolved string) {
	if !t.visible(resolved) && !kernelPath(resolved) {
		t.binds[resolved] = false
	}
}

// hide masks whatever path leads to, should that turn out to be visible. What the user cannot open needs no mask.
func (t *tree) hide(path string) {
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

// wide reports whether dir is a place where unrelated things gather, which is never shown as a whole.
func (t *tree) wide(dir string) bool {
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

func kernelPath(path string) bool {
	return host.Within("/proc", path) || host.Within("/sys", path) || host.Within("/dev", path)
}

// holder returns the nearest bind at or above path. The private home cuts off those above it.
func (t *tree) holder(path string) (string, bool) {
	for ; path != t.RealHome && len(path) > 1; path = parent(path) {
		if _, ok := t.binds[path]; ok {
			return path, true
		}
	}
	return "", false
}

func (t *tree) visible(resolved string) bool {
	_, ok := t.holder(resolved)
	return ok
}

// masked reports whether path is, or lies in, something hidden that is otherwise visible.
func (t *tree) masked(path string) bool {
	for ; path != t.RealHome && len(path) > 1; path = parent(path) {
		if t.hidden[path] && t.visible(path) {
			return true
		}
	}
	return false
}

// clearWay moves any mask above dir onto the neighbours of the way down to it: nothing can be mounted in a mask.
func (t *tree) clearWay(dir string) {
	above := parent(dir)
	if above == dir {
		return
	}
	t.clearWay(above)
	if !t.hidden[above] {
		return
	}
	entries, complete := list(above)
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

func (t *tree) mounts() []layout.Mount {
	for _, dir := range append([]string{t.RealHome}, t.Untrusted...) {
		if t.masked(parent(dir)) {
			t.clearWay(dir)
			// An untrusted tree is either mounted on top or covered by the caller.
			delete(t.hidden, dir)
		}
	}
	maps.DeleteFunc(t.binds, func(path string, _ bool) bool { return t.hidden[path] || t.visible(parent(path)) })
	covers := map[string][]layout.Cover{}
	for _, path := range slices.Sorted(maps.Keys(t.hidden)) {
		if bind, ok := t.holder(path); ok && !t.masked(parent(path)) {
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
	var detours []string
	for _, path := range slices.Sorted(maps.Keys(t.links)) {
		switch {
		case t.visible(path) || kernelPath(path):
		case host.Within(t.RealHome, path) && !t.leadsToVisible(path):
			detours = append(detours, path)
		default:
			mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: path, Source: t.links[path], Optional: true})
		}
	}
	for _, link := range detours {
		mounts = append(mounts, t.inPlaceOf(link, mounts)...)
	}
	slices.SortStableFunc(mounts, func(a, b layout.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

func (t *tree) leadsToVisible(path string) bool {
	resolved, _, err := t.resolve(path)
	return err == nil && t.visible(resolved)
}

// inPlaceOf repeats, below a link in the home, the mounts below its destination. With ~/.cargo a link to another
// disk, ~/.cargo must still be a directory of the private home, or cargo would have nowhere to write.
func (t *tree) inPlaceOf(link string, mounts []layout.Mount) (copies []layout.Mount) {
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

// parent is filepath.Dir for a clean absolute path, without the cost of cleaning it again.
func parent(path string) string {
	return path[:max(1, strings.LastIndexByte(path, '/'))]
}
