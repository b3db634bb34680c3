package vm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	mebibyte, gibibyte = 1 << 20, 1 << 30

	minMemory = 256 * mebibyte
	// hostShare is the part of the host's memory that no machine gets: one in so many.
	hostShare = 8
	// usualCPUs is the most that a machine gets unasked.
	usualCPUs = 4
)

// shapeFor sizes a machine, on a host with so much memory. Without CPUs, the accelerator decides.
func shapeFor(s *spec.Spec, total int64) (Shape, error) {
	shape := Shape{CPUs: int(s.Limits.CPUs), Nested: s.Nested}
	shape.Memory = cmp.Or(s.Limits.Memory, min(max(total/4, gibibyte), 4*gibibyte)) &^ (2*mebibyte - 1)
	switch {
	case s.Limits.PIDs != 0:
		return Shape{}, msg.WithHint(errors.New("the vm wall cannot limit processes, as root inside could lift the limit"),
			"leave out --pids: a machine's processes cost you nothing beyond its memory and CPUs")
	case s.Limits.CPUs != math.Trunc(s.Limits.CPUs):
		return Shape{}, msg.WithHint(fmt.Errorf("a machine cannot have %v CPUs", s.Limits.CPUs), "give a whole number")
	case shape.CPUs > runtime.NumCPU():
		shape.CPUs = runtime.NumCPU()
	}
	if min(shape.Memory, cmp.Or(s.Machine.Baseline, shape.Memory)) < minMemory {
		return Shape{}, msg.WithHint(errors.New("a machine cannot boot in less than "+size(minMemory)), "give it more memory")
	}
	return shape, nil
}

// with completes a shape. Emulated processors are slow to keep in step, so there is one.
func (s Shape) with(a Accelerator) Shape {
	if s.Accelerator = a; a == Emulation {
		s.CPUs = cmp.Or(s.CPUs, 1)
	}
	s.CPUs = cmp.Or(s.CPUs, min(runtime.NumCPU(), usualCPUs))
	return s
}

func size(bytes int64) string {
	if bytes < gibibyte {
		return fmt.Sprintf("%dMiB", bytes/mebibyte)
	}
	return fmt.Sprintf("%.3gGiB", float64(bytes)/gibibyte)
}

// balloonFor returns the memory that a machine should have next. It grows at once, and shrinks by steps.
// available is the guest's word, which can only move it between its bounds.
func balloonFor(has, available, baseline, ceiling int64) int64 {
	switch available = min(max(available, 0), has); {
	case available < has/4:
		has *= 2
	case available > has/2:
		has -= has / 8
	}
	return min(max(has, baseline), ceiling)
}

// A claim is the memory that one running machine may come to use. It holds while its file is locked.
type claim struct {
	Sandbox string `json:"sandbox"`
	Memory  int64  `json:"memory"`
	Lasting bool   `json:"lasting"`
}

// admit refuses a claim that does not fit beside the others.
func admit(c claim, others []claim, total int64) error {
	room, taken := total-total/hostShare, int64(0)
	for _, other := range others {
		taken += other.Memory
	}
	switch {
	case c.Memory > room:
		return msg.WithHint(fmt.Errorf("a machine of %s does not fit in this host's %s", size(c.Memory), size(total)),
			"give it at most "+size(room&^(128*mebibyte-1))+" with --memory")
	case c.Memory+taken <= room:
		return nil
	}
	largest := slices.MaxFunc(others, func(a, b claim) int { return cmp.Compare(a.Memory, b.Memory) })
	next := "let the run in " + largest.Sandbox + " end"
	if largest.Lasting {
		next = "put one away with paddock snapshot " + largest.Sandbox + " or paddock down " + largest.Sandbox
	}
	return msg.WithHint(fmt.Errorf("a machine of %s would overcommit this host's %s: those that run may use %s", size(c.Memory), size(total), size(taken)),
		fmt.Sprintf("%s, which frees %s; or ask for less with --memory", next, size(largest.Memory)))
}

// stake admits a claim among those in dir, and holds it until the file is closed.
func stake(dir string, c claim, total int64) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	turn, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	if err := unix.Flock(int(turn.Fd()), unix.LOCK_EX); err != nil {
		return nil, err
	}
	names, err := turn.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	var others []claim
	for _, name := range names {
		if other, held := readClaim(filepath.Join(dir, name)); held {
			others = append(others, other)
		}
	}
	if err := admit(c, others, total); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(c)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// readClaim removes one that nobody holds.
func readClaim(path string) (c claim, held bool) {
	file, _, err := safefs.OpenRegular(os.OpenFile, path, 4096)
	if err != nil {
		return c, false
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
		os.Remove(path)
		return c, false
	}
	err = json.NewDecoder(file).Decode(&c)
	return c, err == nil
}
