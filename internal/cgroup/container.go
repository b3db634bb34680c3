package cgroup

import (
	"cmp"
	"os"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/spec"
)

// Quota returns a limit on CPUs in microseconds, as the kernel takes it.
func Quota(cpus float64) (quota, per int64) { return split(spec.Limits{CPUs: cpus})[cpu].quota, period }

// Rounded returns the limits as a kernel can have them, but for memory, which it rounds down to pages.
func Rounded(l spec.Limits) spec.Limits {
	parts := split(l)
	return spec.Limits{Memory: l.Memory, CPUs: float64(parts[cpu].quota) / period, PIDs: int(parts[pids].pids)}
}

// A Container is the control group that an engine has made, seen from inside. It outlasts a change of root.
type Container struct{ top *os.Root }

// OpenContainer opens the calling container's group. One that cannot be seen has no limits.
func OpenContainer() Container {
	top, _ := os.OpenRoot("/sys/fs/cgroup")
	return Container{top}
}

// read returns a file of version 2, or with a controller's name before it, of version 1.
func (c Container) read(name string) string {
	if c.top == nil {
		return ""
	}
	content, _ := c.top.ReadFile(name)
	return strings.TrimSpace(string(content))
}

// Limits returns those that are in force. That on memory includes swap.
func (c Container) Limits() (l spec.Limits) {
	l.Memory = cmp.Or(number(c.read("memory.max")), number(c.read("memory/memory.limit_in_bytes")))
	if hasSwap() {
		if swap := c.read("memory.swap.max"); swap != "0" {
			l.Memory = number(c.read("memory/memory.memsw.limit_in_bytes"))
		}
	}
	quota, per, _ := strings.Cut(cmp.Or(c.read("cpu.max"), c.read("cpu/cpu.cfs_quota_us")+" "+c.read("cpu/cpu.cfs_period_us")), " ")
	if number(quota) > 0 && number(per) > 0 {
		l.CPUs = float64(number(quota)) / float64(number(per))
	}
	l.PIDs = int(cmp.Or(number(c.read("pids.max")), number(c.read("pids/pids.max"))))
	return l
}

// Hits reads the counts so far.
func (c Container) Hits() Hits {
	return Hits{
		Killed:  field(cmp.Or(c.read("memory.events"), c.read("memory/memory.oom_control")), "oom_kill"),
		Refused: field(cmp.Or(c.read("pids.events"), c.read("pids/pids.events")), "max"),
	}
}
