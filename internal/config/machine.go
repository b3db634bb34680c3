package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// The least that a program can start with, and the finest share of a CPU that the kernel can keep to.
const (
	minMemory = 4 << 20
	minCPUs   = 0.01
)

// bad reports a value that is not what it should be.
func (s Setting) bad(what, next string) error {
	return s.fail(fmt.Errorf("%q is not %s", msg.Clip(s.Args[0]), what), next)
}

func (b *builder) wall(s Setting) error {
	if b.Wall = spec.Wall(strings.ToLower(s.Args[0])); !slices.Contains(spec.Walls(), b.Wall) {
		return s.bad("a wall", "choose native, bwrap, docker, vm or kubernetes")
	}
	return nil
}

func (b *builder) image(s Setting) error {
	if b.Image = s.Args[0]; b.Image == "" {
		return s.bad("an image", "give a reference such as debian:12, or the path of a tarball")
	} else if image.IsPath(b.Image) {
		b.Image = absolute(b.host, s.dir, b.Image)
	}
	return nil
}

func (b *builder) level(s Setting) error {
	if b.Level = spec.Level(strings.ToLower(s.Args[0])); !slices.Contains([]spec.Level{spec.Strict, spec.Standard, spec.None}, b.Level) {
		return s.bad("a level", "choose strict, standard or none")
	}
	return nil
}

// memory sets the limit. Beside a memory_max of the same layer, memory is only a baseline, which only a machine has a use for.
func (b *builder) memory(s Setting) error {
	size, err := parseSize(s.Args[0])
	if err == nil && size < minMemory {
		err = errors.New("nothing can run in less than 4MiB")
	}
	if err != nil {
		return s.fail(err, sizeForm)
	}
	if most, ok := b.last(modfile.MemoryMax); ok && s.Key == modfile.Memory && most.Layer == s.Layer {
		if limit, err := parseSize(most.Args[0]); err == nil && limit < size {
			return s.fail(fmt.Errorf("memory is more than the memory_max of %s", most.Pos), "lower the one or raise the other")
		}
		b.Machine.Baseline = size
		return nil
	}
	b.Limits.Memory = size
	return nil
}

func (b *builder) tmpSize(s Setting) (err error) {
	if b.TmpSize, err = parseSize(s.Args[0]); err != nil {
		return s.fail(err, sizeForm)
	}
	return nil
}

func (b *builder) cpus(s Setting) (err error) {
	if b.Limits.CPUs, err = strconv.ParseFloat(s.Args[0], 64); err != nil || !(b.Limits.CPUs >= minCPUs && b.Limits.CPUs < math.MaxUint16) {
		return s.bad("a number of CPUs", "give a number from 0.01 on, such as 2 or 0.5")
	}
	return nil
}

func (b *builder) pids(s Setting) (err error) {
	if b.Limits.PIDs, err = strconv.Atoi(s.Args[0]); err != nil || b.Limits.PIDs < 1 {
		return s.bad("a number of processes", "give a whole number, such as 1024")
	}
	return nil
}

func (b *builder) timeout(s Setting) (err error) {
	if b.Timeout, err = parseDuration(s.Args[0]); err != nil || b.Timeout < 0 {
		return s.bad("a duration", "give one such as 90s or 1h30m")
	}
	return nil
}

// parseDuration reads what Go does, and whole days.
func parseDuration(s string) (time.Duration, error) {
	s = strings.ToLower(s)
	if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	return time.ParseDuration(s)
}

const sizeForm = "give a size with its unit, such as 512MiB or 2G"

// parseSize reads a number and a unit. M and MiB are binary, and MB is decimal.
func parseSize(size string) (int64, error) {
	split := strings.LastIndexAny(size, "0123456789") + 1
	number, err := strconv.ParseFloat(size[:split], 64)
	if err != nil || strings.Trim(size[:split], "0123456789.") != "" {
		return 0, fmt.Errorf("%q is not a size", msg.Clip(size))
	}
	unit := strings.ToLower(size[split:])
	if unit == "" {
		return 0, fmt.Errorf("%s needs a unit", size)
	}
	power := strings.IndexByte("kmgt", unit[0]) + 1
	base, known := map[string]float64{"": 1024, "i": 1024, "ib": 1024, "b": 1000}[unit[1:]]
	if power == 0 || !known {
		return 0, fmt.Errorf("%s is no unit", size[split:])
	}
	bytes := number * math.Pow(base, float64(power))
	if bytes < 1 || bytes > 1<<60 {
		return 0, errors.New("the size is out of range")
	}
	return int64(bytes), nil
}
