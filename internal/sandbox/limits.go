package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// applyLimits enforces the Spec's limits on memory, CPUs and processes. It returns the open cgroup.procs files of the
// control groups that every command must join. There are none if the wall enforces the limits itself.
func (in *instance) applyLimits(ctx context.Context) ([]*os.File, error) {
	limits := in.Spec.Limits
	if limits == (spec.Limits{}) || in.machine() != nil {
		return nil, nil
	}
	if limiter, ok := in.enclosure.(wall.Limiter); ok {
		in.cleanups = append(in.cleanups, func() error {
			in.reportLimitHits(limiter.Hits())
			return nil
		})
		return nil, nil
	}
	const hint = "leave out --memory, --cpus and --pids"
	guest, ok := in.enclosure.(interface{ PID() int })
	if !ok {
		return nil, msg.WithHint(errors.New("this wall cannot enforce limits"), hint)
	}
	groups, err := cgroup.New(ctx, in.Host, limits, guest.PID())
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("the limits cannot be enforced: %w", err), cmp.Or(msg.Hint(err), hint))
	}
	// The counters are read before the guest is destroyed, because systemd removes the groups when the guest exits.
	var hits cgroup.Hits
	in.beforeDestroy = append(in.beforeDestroy, func() { hits = groups.Hits() })
	in.cleanups = append(in.cleanups, func() error {
		in.reportLimitHits(hits)
		return groups.Remove()
	})
	return groups.Procs, nil
}

// reportLimitHits tells the user if the kernel killed or refused processes because of a limit.
func (in *instance) reportLimitHits(hits cgroup.Hits) {
	limits := in.Spec.Limits
	if hits.Killed > 0 && limits.Memory > 0 {
		in.reports = append(in.reports, fmt.Sprintf("out of memory: the kernel killed %d of the sandbox's processes, under --memory %.6gMiB\n"+
			"  raise --memory; files in /tmp count too", hits.Killed, float64(limits.Memory)/(1<<20)))
	}
	if hits.Refused > 0 && limits.PIDs > 0 {
		in.reports = append(in.reports, fmt.Sprintf("out of processes: the kernel refused to start %d more, under --pids %d\n"+
			"  raise --pids; threads count too", hits.Refused, limits.PIDs))
	}
}
