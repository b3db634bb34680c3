package cgroup

import (
	"cmp"
	"os"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// Quota returns a limit on CPUs in microseconds, as the kernel takes it.
func Quota(cpus float64) (quota, per int64) { return split(spec.Limits{CPUs: cpus})[cpu].quota, period }

// Rounded returns the limits as a kernel can have them, but for memory, which it rounds down to pages.
func Rounded(l spec.Limits) spec.Limits {
	parts := split(l)
	return spec.Limits{Memory: l.Memory, CPUs: float64(parts[cpu].quota) / period, PIDs: int(parts[pids].pids)}
}

// A Container is the control group that an engine has made, seen from inside.
type Container struct {
	// dirs has the directory of each controller. Held open, they outlast a change of root.
	dirs map[string]*os.Root
}

// OpenContainer opens the calling container's group. One that cannot be seen has no limits.
func OpenContainer() Container { return openContainer("/sys/fs/cgroup") }

func openContainer(top string) Container {
	c := Container{map[string]*os.Root{}}
	for _, controller := range []string{memory, cpu, pids} {
		// Version 2 has one directory for all.
		for _, path := range []string{top + "/" + controller, top} {
			if dir, err := os.OpenRoot(path); err == nil {
				c.dirs[controller] = dir
				break
			}
		}
	}
	return c
}

func (c Container) read(name string) string {
	controller, _, _ := strings.Cut(name, ".")
	if c.dirs[controller] == nil {
		return ""
	}
	content, _ := c.dirs[controller].ReadFile(name)
	return strings.TrimSpace(string(content))
}

// Limits returns those that are in force.
func (c Container) Limits() spec.Limits { return c.limits(hasSwap()) }

func (c Container) limits(swap bool) (l spec.Limits) {
	l.Memory = cmp.Or(number(c.read("memory.max")), number(c.read("memory.limit_in_bytes")))
	if swap && c.read("memory.swap.max") != "0" {
		l.Memory = number(c.read("memory.memsw.limit_in_bytes"))
	}
	quota, per, _ := strings.Cut(cmp.Or(c.read("cpu.max"), c.read("cpu.cfs_quota_us")+" "+c.read("cpu.cfs_period_us")), " ")
	if number(quota) > 0 && number(per) > 0 {
		l.CPUs = float64(number(quota)) / float64(number(per))
	}
	l.PIDs = int(number(c.read("pids.max")))
	return l
}

// Hits reads the counts so far.
func (c Container) Hits() Hits {
	return Hits{Killed: field(cmp.Or(c.read("memory.events"), c.read("memory.oom_control")), "oom_kill"), Refused: field(c.read("pids.events"), "max")}
}
