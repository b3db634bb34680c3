package cgroup

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// unifiedKey stands for version 2, whose line in /proc/PID/cgroup names no controller.
const unifiedKey = ""

// A position is a process's group in one hierarchy: its directory, and the mount that it lies in.
type position struct {
	dir, top string
}

// ownGroups joins a process's /proc/PID/cgroup with the mounts. Its keys are the controllers of version 1, and unifiedKey.
func ownGroups(cgroups, mountinfo string) map[string]position {
	paths := map[string]string{}
	for line := range strings.SplitSeq(cgroups, "\n") {
		// A path with ".." lies outside the cgroup namespace.
		if f := strings.SplitN(line, ":", 3); len(f) == 3 && filepath.IsAbs(f[2]) && filepath.Clean(f[2]) == f[2] {
			for controller := range strings.SplitSeq(f[1], ",") {
				paths[controller] = f[2]
			}
		}
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	own := map[string]position{}
	for line := range strings.SplitSeq(mountinfo, "\n") {
		before, after, _ := strings.Cut(line, " - ")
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
				own[controller] = position{filepath.Join(top, strings.TrimPrefix(path, root)), top}
			}
		}
	}
	return own
}

// upwards lists the group and then each above it.
func (p position) upwards() []string {
	dirs := []string{p.dir}
	for dir := p.dir; dir != p.top; {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}
