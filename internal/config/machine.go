package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// The least that a program can start with, and the finest share of a CPU that the kernel can keep to.
const (
	minMemory = 4 << 20
	minCPUs   = 0.01
)

// resolveMachine reads the flags about the wall and its limits.
func resolveMachine(f Flags, s *spec.Spec) (err error) {
	s.Level, s.BestEffort, s.Nested, s.Timeout = spec.Level(cmp.Or(f.Level, string(spec.Standard))), f.BestEffort, f.Nested, f.Timeout
	switch {
	case !slices.Contains([]spec.Level{spec.Strict, spec.Standard, spec.None}, s.Level):
		return badFlag("level", f.Level, errors.New("no such level"), "choose strict, standard or none")
	case s.BestEffort && s.Level != spec.Standard:
		return hint.With(fmt.Errorf("--best-effort is only for the standard level, not for %s", s.Level), "leave one of them out")
	case s.Timeout < 0:
		return hint.With(errors.New("--timeout is negative"), "give a duration such as 90s or 1h30m")
	}
	if f.Memory != "" {
		if s.Limits.Memory, err = parseSize(f.Memory); err == nil && s.Limits.Memory < minMemory {
			err = errors.New("nothing can run in less than 4MiB")
		}
		if err != nil {
			return badFlag("memory", f.Memory, err, sizeForm)
		}
	}
	if f.TmpSize != "" {
		if s.TmpSize, err = parseSize(f.TmpSize); err != nil {
			return badFlag("tmp-size", f.TmpSize, err, sizeForm)
		}
	}
	if f.CPUs != "" {
		if s.Limits.CPUs, err = strconv.ParseFloat(f.CPUs, 64); err != nil || !(s.Limits.CPUs >= minCPUs && s.Limits.CPUs < math.MaxUint16) {
			return badFlag("cpus", f.CPUs, errors.New("not a number of CPUs"), "give a number from 0.01 on, such as 2 or 0.5")
		}
	}
	if f.PIDs != "" {
		if s.Limits.PIDs, err = strconv.Atoi(f.PIDs); err != nil || s.Limits.PIDs < 1 {
			return badFlag("pids", f.PIDs, errors.New("not a number of processes"), "give a whole number, such as 1024")
		}
	}
	return nil
}

const sizeForm = "give a size with its unit, such as 512MiB or 2G"

// parseSize reads a number and a unit. M and MiB are binary, and MB is decimal.
func parseSize(text string) (int64, error) {
	split := strings.LastIndexAny(text, "0123456789") + 1
	number, err := strconv.ParseFloat(text[:split], 64)
	if err != nil || strings.Trim(text[:split], "0123456789.") != "" {
		return 0, errors.New("not a size")
	}
	unit := strings.ToLower(text[split:])
	if unit == "" {
		return 0, errors.New("a size needs a unit")
	}
	power := strings.IndexByte("kmgt", unit[0]) + 1
	base, known := map[string]float64{"": 1024, "i": 1024, "ib": 1024, "b": 1000}[unit[1:]]
	if power == 0 || !known {
		return 0, fmt.Errorf("%s is no unit", text[split:])
	}
	bytes := number * math.Pow(base, float64(power))
	if bytes < 1 || bytes > 1<<60 {
		return 0, errors.New("the size is out of range")
	}
	return int64(bytes), nil
}

// checkUnwalled refuses the flags that need a wall, where there is to be none.
func checkUnwalled(f Flags) error {
	for _, flag := range []struct {
		name string
		set  bool
	}{
		{"allow", f.Allow != nil}, {"deny", f.Deny != nil}, {"no-network", f.NoNetwork}, {"secret", f.Secrets != nil},
		{"share", f.Shares != nil}, {"protect", f.Protect != nil}, {"mask", f.Mask != nil}, {"expose", f.Expose != nil},
		{"git", f.Git != ""}, {"host-port", f.HostPorts != nil}, {"publish", f.Publish != nil}, {"ssh-agent", f.SSHAgent},
		{"nested", f.Nested}, {"memory", f.Memory != ""}, {"cpus", f.CPUs != ""}, {"pids", f.PIDs != ""}, {"tmp-size", f.TmpSize != ""},
	} {
		if flag.set {
			return hint.With(fmt.Errorf("--%s needs a wall, and --level none has none", flag.name), "leave one of them out")
		}
	}
	return nil
}
