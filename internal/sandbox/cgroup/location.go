package cgroup

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// unifiedKey is the map key for cgroup v2, whose line in /proc/PID/cgroup names no controller.
const unifiedKey = ""

// A location is a process's group in one hierarchy: the group's directory, and the mount point of the hierarchy.
type location struct {
	dir, mountPoint string
}

// ownGroups finds a process's groups, given the content of its /proc/PID/cgroup and of a mountinfo file. The keys of
// the result are the controllers of cgroup v1, and unifiedKey.
func ownGroups(cgroups, mountinfo string) map[string]location {
	paths := map[string]string{}
	for line := range strings.SplitSeq(cgroups, "\n") {
		// A line has the form "ID:CONTROLLERS:PATH".
		fields := strings.SplitN(line, ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, path := fields[1], fields[2]
		// A path with ".." lies outside the cgroup namespace.
		if !filepath.IsAbs(path) || filepath.Clean(path) != path {
			continue
		}
		for controller := range strings.SplitSeq(controllers, ",") {
			paths[controller] = path
		}
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	own := map[string]location{}
	for line := range strings.SplitSeq(mountinfo, "\n") {
		before, after, _ := strings.Cut(line, " - ")
		// Before the dash, fields 3 and 4 are the mount's root and its mount point. After it, fields 0 and 2 are the file
		// system's type and its options. See proc_pid_mountinfo(5).
		mount, super := strings.Split(before, " "), strings.Split(after, " ")
		if len(mount) < 5 || len(super) < 3 {
			continue
		}
		root, top := unescape(mount[3]), filepath.Clean(unescape(mount[4]))
		for controller, path := range paths {
			serves := super[0] == "cgroup2"
			if controller != unifiedKey {
				serves = super[0] == "cgroup" && slices.Contains(strings.Split(super[2], ","), controller)
			}
			if serves && filepath.IsAbs(top) && host.Within(root, path) {
				own[controller] = location{filepath.Join(top, strings.TrimPrefix(path, root)), top}
			}
		}
	}
	return own
}

// selfAndAncestors lists the group's directory and then each one above it, up to the mount point.
func (p location) selfAndAncestors() []string {
	dirs := []string{p.dir}
	for dir := p.dir; dir != p.mountPoint; {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}
