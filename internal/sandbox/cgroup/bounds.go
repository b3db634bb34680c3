package cgroup

import (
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

// The controllers.
const (
	memory = "memory"
	cpu    = "cpu"
	pids   = "pids"
)

const (
	// period is the kernel's default for a CPU quota, and minQuota the least that it takes, in microseconds.
	period   = 100_000
	minQuota = 1000
	// maxPIDs is the most that a kernel can have.
	maxPIDs = 4 << 20
)

// bounds are limits in the kernel's units. Zero means none.
type bounds struct {
	memory, memoryHigh, quota, pids int64
}

// split returns the bounds that each controller must enforce.
func split(l spec.Limits) map[string]bounds {
	parts := map[string]bounds{}
	if l.Memory > 0 {
		parts[memory] = bounds{memory: l.Memory}
	}
	if l.CPUs > 0 {
		parts[cpu] = bounds{quota: max(minQuota, int64(math.Round(l.CPUs*period)))}
	}
	if l.PIDs > 0 {
		parts[pids] = bounds{pids: int64(min(l.PIDs, maxPIDs))}
	}
	return parts
}

func (b bounds) tightest(o bounds) bounds {
	least := func(x, y int64) int64 {
		if x == 0 || y == 0 {
			return x + y
		}
		return min(x, y)
	}
	return bounds{least(b.memory, o.memory), least(b.memoryHigh, o.memoryHigh), least(b.quota, o.quota), least(b.pids, o.pids)}
}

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
	// excuse, if set, returns nil for a failure that leaves the limit in force.
	excuse func(error) error
}

func (s setting) apply(dir string) error {
	err := write(dir, s.file, strconv.FormatInt(s.value, 10))
	if err != nil && s.excuse != nil {
		return s.excuse(err)
	}
	return err
}

func (b bounds) legacySettings() (all []setting) {
	if b.memory > 0 {
		all = append(all, setting{"memory.limit_in_bytes", b.memory, nil}, setting{"memory.memsw.limit_in_bytes", b.memory, withoutSwap})
	}
	if b.quota > 0 {
		all = append(all, setting{"cpu.cfs_quota_us", b.quota, underTighterQuota})
	}
	if b.pids > 0 {
		all = append(all, setting{"pids.max", b.pids, nil})
	}
	return all
}

func (b bounds) unifiedSettings() (all []setting) {
	for _, s := range []setting{{"memory.max", b.memory, nil}, {"memory.high", b.memoryHigh, nil}, {"cpu.max", b.quota, nil}, {"pids.max", b.pids, nil}} {
		if s.value > 0 {
			all = append(all, s)
		}
	}
	if b.memory > 0 {
		all = append(all, setting{"memory.swap.max", 0, withoutSwap})
	}
	return all
}

// withoutSwap excuses a kernel that does not count swap, if there is none.
func withoutSwap(err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if !hasSwap() {
		return nil
	}
	return msg.WithHint(errors.New("the kernel does not count swap, which would get round the limit on memory"),
		"boot with swapaccount=1, or turn swap off")
}

// hasSwap looks for more than the list's heading.
func hasSwap() bool { return strings.Contains(read("/proc/swaps"), "\n") }

// underTighterQuota excuses version 1's refusal of a quota above that of a parent, which then applies.
func underTighterQuota(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

func explainLegacy(err error, parent string) error {
	switch {
	case errors.Is(err, unix.EROFS):
		return msg.WithHint(fmt.Errorf("the control group %s is read-only", parent), containerFix)
	case errors.Is(err, fs.ErrPermission):
		return msg.WithHint(fmt.Errorf("the control group %s (version 1) is not yours", parent),
			"give this shell one: g="+parent+`/$USER; sudo mkdir -p $g && sudo chown -R $USER $g && echo $$ >$g/cgroup.procs`)
	}
	return err
}
