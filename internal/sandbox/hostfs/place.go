package hostfs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// RealPlace returns where something must be mounted to appear at path inside. No mount is made through a link,
// so this resolves those among path's parents that the view shows, such as /var/run or a /lib that leads to /usr/lib.
// It follows no link that a sandbox can change.
func RealPlace(h host.Host, path string) string {
	for link, target := range map[string]string{"/var/run/": "/run/", "/var/lock/": "/run/lock/"} {
		if rest, ok := strings.CutPrefix(path, link); ok {
			return target + rest
		}
	}
	shown := expandAll("/", systemDirs)
	_, toHome, _ := host.Host{}.Resolve(h.Home) // a home that is missing has no links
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
