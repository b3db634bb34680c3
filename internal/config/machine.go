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
)

const (
	// minMemory is the least memory in which a program can start.
	minMemory = 4 << 20
	// minCPUs is the smallest share of a CPU that the kernel can enforce.
	minCPUs = 0.01

	defaultIdleTimeout = 30 * time.Minute
	minIdleTimeout     = time.Second
)

func (b *builder) setWall(s Setting) error {
	b.Wall = spec.Wall(strings.ToLower(s.Args[0]))
	if !slices.Contains(spec.Walls(), b.Wall) {
		return s.invalidValue("a wall", "choose native, bwrap, docker, vm or kubernetes")
	}
	return nil
}

func (b *builder) setImage(s Setting) error {
	b.Image = s.Args[0]
	if b.Image == "" {
		return s.invalidValue("an image", "give a reference such as debian:12, or the path of a tarball")
	}
	if image.IsPath(b.Image) {
		b.Image = absolute(b.host, s.dir, b.Image)
	}
	return nil
}

func (b *builder) setLevel(s Setting) error {
	b.Level = spec.Level(strings.ToLower(s.Args[0]))
	if !slices.Contains([]spec.Level{spec.Strict, spec.Standard, spec.None}, b.Level) {
		return s.invalidValue("a level", "choose strict, standard or none")
	}
	return nil
}

// setMemory applies memory or memory_max. Either sets the limit, except that when one layer has both, memory_max is the
// limit and memory is the baseline, which only the vm wall uses.
func (b *builder) setMemory(setting Setting) error {
	size, err := parseSize(setting.Args[0])
	if err == nil && size < minMemory {
		err = errors.New("nothing can run in less than 4MiB")
	}
	if err != nil {
		return setting.fail(err, sizeHint)
	}
	if memoryMax, ok := b.last(modfile.MemoryMax); ok && setting.Key == modfile.Memory && memoryMax.Layer == setting.Layer {
		if limit, err := parseSize(memoryMax.Args[0]); err == nil && limit < size {
			return setting.fail(fmt.Errorf("memory is more than the memory_max of %s", memoryMax.Pos), "lower the one or raise the other")
		}
		b.Machine.Baseline = size
		return nil
	}
	b.Limits.Memory = size
	return nil
}

func (b *builder) setTmpSize(s Setting) (err error) {
	if b.TmpSize, err = parseSize(s.Args[0]); err != nil {
		return s.fail(err, sizeHint)
	}
	return nil
}

func (b *builder) setCPUs(s Setting) (err error) {
	b.Limits.CPUs, err = strconv.ParseFloat(s.Args[0], 64)
	// The comparisons are false for NaN, which ParseFloat accepts.
	inRange := b.Limits.CPUs >= minCPUs && b.Limits.CPUs < math.MaxUint16
	if err != nil || !inRange {
		return s.invalidValue("a number of CPUs", "give a number from 0.01 on, such as 2 or 0.5")
	}
	return nil
}

func (b *builder) setPIDs(s Setting) (err error) {
	if b.Limits.PIDs, err = strconv.Atoi(s.Args[0]); err != nil || b.Limits.PIDs < 1 {
		return s.invalidValue("a number of processes", "give a whole number, such as 1024")
	}
	return nil
}

func (b *builder) setTimeout(s Setting) (err error) {
	if b.Timeout, err = parseDuration(s.Args[0]); err != nil || b.Timeout < 0 {
		return s.invalidValue("a duration", "give one such as 90s or 1h30m")
	}
	return nil
}

func (b *builder) setIdleTimeout(s Setting) error {
	if strings.EqualFold(s.Args[0], "off") {
		b.IdleTimeout = 0
		return nil
	}
	timeout, err := parseDuration(s.Args[0])
	if err != nil || (timeout != 0 && timeout < minIdleTimeout) {
		return s.invalidValue("a duration of a second or more", "give one such as 90s or 2h, or off")
	}
	b.IdleTimeout = timeout
	return nil
}
