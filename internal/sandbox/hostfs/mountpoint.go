package hostfs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// MountPoint returns the mount point at which something must be mounted to appear at path inside. Mounts are never made
// through a link, so it resolves the links among path's parents that also exist inside, such as /var/run, or a /lib
// that points to /usr/lib. It follows no link that a sandbox can change.
func MountPoint(h host.Host, path string) string {
	for link, target := range map[string]string{"/var/run/": "/run/", "/var/lock/": "/run/lock/"} {
		if rest, ok := strings.CutPrefix(path, link); ok {
			return target + rest
		}
	}
	shown := expandAll("/", systemDirs)
	// The error is ignored, because a missing home has no links to add.
	_, toHome, _ := host.Host{}.Resolve(h.Home)
	for _, link := range toHome {
		shown = append(shown, link.Path)
	}
	if host.Within(h.RealHome, path) || !slices.ContainsFunc(shown, func(dir string) bool { return host.Within(dir, path) }) {
		return path
	}
	for dir := parent(path); dir != "/"; dir = parent(dir) {
		resolved, _, err := h.Resolve(dir)
		if err == nil {
			return filepath.Join(resolved, path[len(dir):])
		}
	}
	return path
}
