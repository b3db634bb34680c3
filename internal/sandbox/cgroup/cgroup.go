// Package cgroup enforces a sandbox's limits with control groups, of version 1 or 2.
//
// In each hierarchy it makes two groups: an outer one that has the limits, and in it the one that
// commands join. A command that may make namespaces can mount its own group, but not the one above.
package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	namePrefix = "paddock-limits-"
	innerName  = "commands"
	// patience is how long the kernel has to let go of a group, and systemd to make one.
	patience     = 5 * time.Second
	pollInterval = 2 * time.Millisecond
	maxAttempts  = 8
)

// Groups are the control groups of one sandbox.
type Groups struct {
	// Procs are their open lists of processes. Whoever writes "0" to each is under the limits.
	Procs []*os.File
	// outer holds each outer directory, locked, which tells it from one that a killed paddock left.
	outer []*os.File
}

// New makes groups with the given limits. guest is the process whose children will join them. It may
// be moved to another group, but never under the limits.
func New(ctx context.Context, h host.Host, limits spec.Limits, guest int) (*Groups, error) {
	own := ownGroups(read("/proc/self/cgroup"), read("/proc/self/mountinfo"))
	for _, controller := range []string{memory, cpu, pids} {
		if at, ok := own[controller]; ok {
			sweep(at.dir)
		}
	}
	g := new(Groups)
	if err := g.build(ctx, h, own, limits, guest); err != nil {
		return nil, errors.Join(err, g.Remove())
	}
	return g, nil
}

func (g *Groups) build(ctx context.Context, h host.Host, own map[string]position, limits spec.Limits, guest int) error {
	// Controllers may share a hierarchy, in which a process has only one group.
	legacy := map[string][]setting{}
	var unified bounds
	for controller, b := range split(limits) {
		if at, ok := own[controller]; ok {
			legacy[at.dir] = append(legacy[at.dir], b.legacySettings()...)
		} else {
			unified = unified.tightest(b)
		}
	}
	for parent, settings := range legacy {
		if err := g.add(parent, settings); err != nil {
			return explainLegacy(err, parent)
		}
	}
	if unified == (bounds{}) {
		return nil
	}
	parent, unified, err := placeUnified(ctx, h, own[unifiedKey], unified, guest)
	if err != nil {
		return err
	}
	sweep(parent)
	return g.add(parent, unified.unifiedSettings())
}

func (g *Groups) add(parent string, settings []setting) error {
	outer, err := claim(parent)
	if err != nil {
		return err
	}
	g.outer = append(g.outer, outer)
	for _, s := range settings {
		if err := s.apply(outer.Name()); err != nil {
			return err
		}
	}
	// The kernel judges a write by who opened the file, and from which cgroup namespace.
	procs, err := os.OpenFile(filepath.Join(outer.Name(), innerName, "cgroup.procs"), os.O_WRONLY, 0)
	if err == nil {
		g.Procs = append(g.Procs, procs)
	}
	return err
}

// claim makes a pair of groups, and locks the outer one. Until it is locked, another start may sweep it away.
func claim(parent string) (dir *os.File, err error) {
	for range maxAttempts {
		path := filepath.Join(parent, namePrefix+rand.Text())
		if err := os.Mkdir(path, 0o755); err != nil {
			return nil, err
		}
		if dir, err = lock(path, unix.LOCK_EX); err == nil {
			if err = os.Mkdir(filepath.Join(path, innerName), 0o755); err == nil {
				return dir, nil
			}
			dir.Close()
		}
		_ = unix.Rmdir(path) // it may be gone
	}
	return nil, err
}

func lock(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how); err != nil {
		dir.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return dir, nil
}

// sweep removes the groups whose paddock is gone. Those of other users, and those in use, stay.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), namePrefix) {
			continue
		}
		if dir, err := lock(filepath.Join(parent, entry.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = removeTree(dir.Name())
			dir.Close()
		}
	}
}

// removeTree goes no deeper than a path can be long.
func removeTree(dir string) error {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeTree(filepath.Join(dir, entry.Name())) // then this one fails too
		}
	}
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing the control group %s: %w", dir, err)
	}
	return nil
}

// Remove removes the groups, once their processes have been killed.
func (g *Groups) Remove() error {
	for _, procs := range g.Procs {
		procs.Close()
	}
	var errs []error
	deadline := time.Now().Add(patience)
	for _, dir := range g.outer {
		err := removeTree(dir.Name())
		for errors.Is(err, unix.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(pollInterval)
			err = removeTree(dir.Name())
		}
		errs = append(errs, err, dir.Close())
	}
	return errors.Join(errs...)
}

// Hits counts what the limits did.
type Hits struct {
	// Killed is the processes killed for lack of memory, and Refused the processes and threads not started.
	Killed, Refused int64
}

// Hits reads the counts so far. Which of the two groups has them depends on the kernel.
func (g *Groups) Hits() Hits {
	var hits Hits
	for _, outer := range g.outer {
		for _, dir := range []string{outer.Name(), filepath.Join(outer.Name(), innerName)} {
			hits.Killed = max(hits.Killed, count(dir, "memory.events", "oom_kill"), count(dir, "memory.oom_control", "oom_kill"))
			hits.Refused = max(hits.Refused, count(dir, "pids.events", "max"))
		}
	}
	return hits
}

func count(dir, file, key string) int64 { return field(read(dir, file), key) }

func field(content, key string) int64 {
	for line := range strings.Lines(content) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return number(value)
		}
	}
	return 0
}

// number returns 0 for "max", and for a file that is not there.
func number(s string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(s), 10, 64)
	return n
}

// read returns "" for a file that is not there.
func read(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(content))
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
