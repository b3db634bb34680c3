package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// These are the names of the controllers that paddock uses.
const (
	memory = "memory"
	cpu    = "cpu"
	pids   = "pids"
)

const (
	// period is the kernel's default period for a CPU quota, and minQuota is the smallest quota that it accepts. Both
	// are in microseconds.
	period   = 100_000
	minQuota = 1000
	// maxPIDs is the largest number of processes that a kernel supports.
	maxPIDs = 4 << 20
)

// bounds holds limits in the kernel's units. A field that is zero sets no limit.
type bounds struct {
	memory, memoryHigh, quota, pids int64
}

// boundsByController converts limits to the bounds that each controller must enforce.
func boundsByController(limits spec.Limits) map[string]bounds {
	parts := map[string]bounds{}
	if limits.Memory > 0 {
		parts[memory] = bounds{memory: limits.Memory}
	}
	if limits.CPUs > 0 {
		parts[cpu] = bounds{quota: max(minQuota, int64(math.Round(limits.CPUs*period)))}
	}
	if limits.PIDs > 0 {
		parts[pids] = bounds{pids: int64(min(limits.PIDs, maxPIDs))}
	}
	return parts
}

// tightest returns the stricter of b and o for each limit.
func (b bounds) tightest(o bounds) bounds {
	least := func(x, y int64) int64 {
		if x == 0 || y == 0 {
			return cmp.Or(x, y)
		}
		return min(x, y)
	}
	return bounds{least(b.memory, o.memory), least(b.memoryHigh, o.memoryHigh), least(b.quota, o.quota), least(b.pids, o.pids)}
}

// controllers lists the controllers that are needed to enforce b.
func (b bounds) controllers() []string {
	var names []string
	if b.memory+b.memoryHigh > 0 {
		names = append(names, memory)
	}
	if b.quota > 0 {
		names = append(names, cpu)
	}
	if b.pids > 0 {
		names = append(names, pids)
	}
	return names
}

// A setting is a value for one of a group's files.
type setting struct {
	file  string
	value int64
	// tolerate, if set, filters the error of the write. It returns nil if the limit is in force despite the error.
	tolerate func(error) error
}

func (s setting) apply(dir string) error {
	err := writeFile(dir, s.file, strconv.FormatInt(s.value, 10))
	if err != nil && s.tolerate != nil {
		return s.tolerate(err)
	}
	return err
}

// legacySettings returns the settings that enforce b under cgroup v1.
func (b bounds) legacySettings() (all []setting) {
	if b.memory > 0 {
		all = append(all, setting{"memory.limit_in_bytes", b.memory, nil}, setting{"memory.memsw.limit_in_bytes", b.memory, tolerateNoSwap})
	}
	if b.quota > 0 {
		all = append(all, setting{"cpu.cfs_quota_us", b.quota, tolerateTighterQuota})
	}
	if b.pids > 0 {
		all = append(all, setting{"pids.max", b.pids, nil})
	}
	return all
}

// unifiedSettings returns the settings that enforce b under cgroup v2.
func (b bounds) unifiedSettings() (all []setting) {
	for _, s := range []setting{{"memory.max", b.memory, nil}, {"memory.high", b.memoryHigh, nil}, {"cpu.max", b.quota, nil}, {"pids.max", b.pids, nil}} {
		if s.value > 0 {
			all = append(all, s)
		}
	}
	if b.memory > 0 {
		all = append(all, setting{"memory.swap.max", 0, tolerateNoSwap})
	}
	return all
}

// tolerateNoSwap accepts a kernel without swap accounting, provided that the machine has no swap.
func tolerateNoSwap(err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !hasSwap() {
		return nil
	}
	return msg.WithHint(errors.New("the kernel does not count swap, which would get round the limit on memory"),
		"boot with swapaccount=1, or turn swap off")
}

// hasSwap reports whether any swap is in use, in which case /proc/swaps has lines after its heading.
func hasSwap() bool { return strings.Contains(readFile("/proc/swaps"), "\n") }

// tolerateTighterQuota accepts the error with which cgroup v1 refuses a quota above that of a parent group. The
// parent's stricter quota applies then.
func tolerateTighterQuota(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// explainLegacy adds a hint to the common failures to create a cgroup v1 group in parent.
func explainLegacy(err error, parent string) error {
	switch {
	case errors.Is(err, unix.EROFS):
		return msg.WithHint(fmt.Errorf("the control group %s is read-only", parent), containerHint)
	case errors.Is(err, fs.ErrPermission):
		return msg.WithHint(fmt.Errorf("the control group %s (version 1) is not yours", parent),
			"give this shell one: g="+parent+`/$USER; sudo mkdir -p $g && sudo chown -R $USER $g && echo $$ >$g/cgroup.procs`)
	}
	return err
}
