package cgroup

import (
	"cmp"
	"os"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// Quota converts a number of CPUs to the kernel's quota and period, in microseconds.
func Quota(cpus float64) (quota, per int64) {
	return boundsByController(spec.Limits{CPUs: cpus})[cpu].quota, period
}

// Rounded returns the limits as the kernel will report them. Memory is left as it is, although the kernel rounds it
// down to whole pages.
func Rounded(l spec.Limits) spec.Limits {
	parts := boundsByController(l)
	return spec.Limits{Memory: l.Memory, CPUs: float64(parts[cpu].quota) / period, PIDs: int(parts[pids].pids)}
}

// A Container is the control group that a container engine has created, as seen from inside the container.
type Container struct {
	// dirs holds the directory of each controller. They are kept open, so that they stay readable after the root has
	// changed.
	dirs map[string]*os.Root
}

// OpenContainer opens the group of the container that the caller runs in. If the group is not visible, the result
// reports no limits.
func OpenContainer() Container { return openContainer("/sys/fs/cgroup") }

func openContainer(top string) Container {
	container := Container{map[string]*os.Root{}}
	for _, controller := range []string{memory, cpu, pids} {
		// cgroup v1 has a directory for each controller, and v2 has one for all.
		for _, path := range []string{top + "/" + controller, top} {
			if dir, err := os.OpenRoot(path); err == nil {
				container.dirs[controller] = dir
				break
			}
		}
	}
	return container
}

// read returns the trimmed content of one of the group's files, or "". The name begins with its controller.
func (c Container) read(name string) string {
	controller, _, _ := strings.Cut(name, ".")
	if c.dirs[controller] == nil {
		return ""
	}
	content, _ := c.dirs[controller].ReadFile(name)
	return strings.TrimSpace(string(content))
}

// Limits returns the limits that are in force.
func (c Container) Limits() spec.Limits { return c.limits(hasSwap()) }

func (c Container) limits(swap bool) (bounded spec.Limits) {
	bounded.Memory = cmp.Or(parseNumber(c.read("memory.max")), parseNumber(c.read("memory.limit_in_bytes")))
	// If the container can swap, only a limit that includes swap counts.
	if swap && c.read("memory.swap.max") != "0" {
		bounded.Memory = parseNumber(c.read("memory.memsw.limit_in_bytes"))
	}
	quota, per, _ := strings.Cut(cmp.Or(c.read("cpu.max"), c.read("cpu.cfs_quota_us")+" "+c.read("cpu.cfs_period_us")), " ")
	if parseNumber(quota) > 0 && parseNumber(per) > 0 {
		bounded.CPUs = float64(parseNumber(quota)) / float64(parseNumber(per))
	}
	bounded.PIDs = int(parseNumber(c.read("pids.max")))
	return bounded
}

// Hits reads the current counts.
func (c Container) Hits() Hits {
	return Hits{Killed: counterIn(cmp.Or(c.read("memory.events"), c.read("memory.oom_control")), "oom_kill"), Refused: counterIn(c.read("pids.events"), "max")}
}
