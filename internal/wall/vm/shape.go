package vm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	mebibyte, gibibyte = 1 << 20, 1 << 30

	minMemory = 256 * mebibyte
	// One part in hostShare of the host's memory is kept for the host, and never given to machines.
	hostShare = 8
	// maxDefaultCPUs is the most CPUs that a machine gets without --cpus.
	maxDefaultCPUs = 4
)

// shapeFor sizes a machine for a host with total bytes of memory. If the Spec has no CPU limit, it leaves the number
// of CPUs to withAccelerator.
func shapeFor(wanted *spec.Spec, total int64) (Shape, error) {
	shape := Shape{CPUs: int(wanted.Limits.CPUs), Nested: wanted.Nested}
	defaultMemory := min(max(total/4, gibibyte), 4*gibibyte)
	shape.Memory = cmp.Or(wanted.Limits.Memory, defaultMemory) &^ (2*mebibyte - 1) // This rounds down to a multiple of 2 MiB.
	switch {
	case wanted.Limits.PIDs != 0:
		return Shape{}, msg.WithHint(errors.New("the vm wall cannot limit processes, as root inside could lift the limit"),
			"leave out --pids: a machine's processes cost you nothing beyond its memory and CPUs")
	case wanted.Limits.CPUs != math.Trunc(wanted.Limits.CPUs):
		return Shape{}, msg.WithHint(fmt.Errorf("a machine cannot have %v CPUs", wanted.Limits.CPUs), "give a whole number")
	case shape.CPUs > runtime.NumCPU():
		shape.CPUs = runtime.NumCPU()
	}
	if min(shape.Memory, cmp.Or(wanted.Machine.Baseline, shape.Memory)) < minMemory {
		return Shape{}, msg.WithHint(errors.New("a machine cannot boot in less than "+formatSize(minMemory)), "give it more memory")
	}
	return shape, nil
}

// withAccelerator completes a shape. An emulated machine gets one CPU by default, because emulated CPUs are slow to
// synchronize.
func (s Shape) withAccelerator(a Accelerator) Shape {
	s.Accelerator = a
	if a == Emulation {
		s.CPUs = cmp.Or(s.CPUs, 1)
	}
	s.CPUs = cmp.Or(s.CPUs, min(runtime.NumCPU(), maxDefaultCPUs))
	return s
}

func formatSize(bytes int64) string {
	if bytes < gibibyte {
		return fmt.Sprintf("%dMiB", bytes/mebibyte)
	}
	return fmt.Sprintf("%.3gGiB", float64(bytes)/gibibyte)
}

// nextBalloonSize returns how much memory a machine should have next. The size grows quickly and shrinks in small
// steps. available comes from the guest and is not trusted: it can only move the size between baseline and ceiling.
func nextBalloonSize(current, available, baseline, ceiling int64) int64 {
	available = min(max(available, 0), current)
	switch {
	case available < current/4:
		current *= 2
	case available > current/2:
		current -= current / 8
	}
	return min(max(current, baseline), ceiling)
}
