package cgroup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	containerFix = "in a container, limit the container instead; otherwise start paddock in a child of a control group that is yours and holds no process itself"
	sessionFix   = "log in so that systemctl --user works (su and sudo do not; over ssh it takes libpam-systemd and dbus-user-session)"
	delegateFix  = `run sudo systemctl edit user@.service, add "Delegate=cpu memory pids" under [Service], and log in again`
)

// placeUnified finds the parent for a group of version 2, and returns it with the bounds that the group needs there.
//
// A group that holds processes cannot give controllers to children, so the parent is seldom paddock's
// own group. And to move a process takes the right to write the group above both its old and its new one.
func placeUnified(ctx context.Context, h host.Host, own position, want bounds, guest int) (string, bounds, error) {
	if own.dir == "" {
		return "", want, msg.WithHint(errors.New("no control groups are mounted"), "mount them with: sudo mount -t cgroup2 none /sys/fs/cgroup")
	}
	if name := lacking(own.top, "cgroup.controllers", want); name != "" {
		return "", want, msg.WithHint(fmt.Errorf("%s has no %s controller", own.top, name),
			"boot a kernel that has it, without cgroup_disable="+name+"; in a container, limit the container instead")
	}
	refusal := msg.WithHint(errors.New("no control group above paddock's own is yours to divide"), containerFix)
	_, noSystemd := os.Stat("/run/systemd/system")
	if noSystemd == nil {
		scope, err := delegatedScope(ctx, h, guest)
		if err == nil {
			if want, err = carry(own, scope, want); err != nil {
				return "", want, err
			}
			return scope, want, enable(scope, want)
		}
		refusal = msg.WithHint(fmt.Errorf("systemd gave no control group: %w", err), sessionFix)
	}
	for _, dir := range own.upwards() {
		if !divisible(dir) {
			continue
		}
		need, err := carry(own, dir, want)
		if err != nil {
			return "", want, err
		}
		// In a group that systemd manages, it would switch a controller off again.
		if lacking(dir, "cgroup.subtree_control", need) == "" || noSystemd != nil && enable(dir, need) == nil {
			return dir, need, nil
		}
	}
	return "", want, refusal
}

// divisible reports whether we may make children with controllers in dir. Only the true root,
// which has no type, may hold processes as well.
func divisible(dir string) bool {
	kind := read(dir, "cgroup.type")
	return unix.Access(dir, unix.W_OK) == nil && unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) == nil &&
		(kind == "" || kind == "domain" && read(dir, "cgroup.procs") == "")
}

// lacking returns a controller that b needs and that a group's file does not list, or "".
func lacking(dir, file string, b bounds) string {
	listed := strings.Fields(read(dir, file))
	for _, name := range b.controllers() {
		if !slices.Contains(listed, name) {
			return name
		}
	}
	return ""
}

func enable(dir string, b bounds) error {
	if name := lacking(dir, "cgroup.controllers", b); name != "" {
		return msg.WithHint(fmt.Errorf("the %s controller is not delegated to you", name), delegateFix)
	}
	return write(dir, "cgroup.subtree_control", "+"+strings.Join(b.controllers(), " +"))
}

// carry tightens b by the limits that paddock is under and a child of parent would not be.
func carry(own position, parent string, b bounds) (bounds, error) {
	var unmatched string
	for _, dir := range own.upwards() {
		if host.Within(dir, parent) {
			break
		}
		left := bounds{memory: number(read(dir, "memory.max")), memoryHigh: number(read(dir, "memory.high")), pids: number(read(dir, "pids.max"))}
		if quota, per, _ := strings.Cut(read(dir, "cpu.max"), " "); number(quota) > 0 && number(per) > 0 {
			left.quota = max(minQuota, number(quota)*period/number(per))
		}
		b = b.tightest(left)
		for _, file := range []string{"io.max", "cpuset.cpus", "cpuset.mems", "memory.swap.max"} {
			// A limit on memory comes with no swap at all.
			if value := read(dir, file); value != "" && value != "max" && (file != "memory.swap.max" || b.memory == 0) {
				unmatched = filepath.Join(dir, file)
			}
		}
	}
	if unmatched != "" {
		return b, msg.WithHint(fmt.Errorf("a group of its own would free the sandbox from %s", unmatched),
			"set the limits on that group, and leave paddock's out")
	}
	return b, nil
}

// delegatedScope has systemd move the guest to a new scope that is ours to divide, and returns
// its directory. The scope ends with the guest, however that ends.
func delegatedScope(ctx context.Context, h host.Host, guest int) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	manager, unit, pid := "--user", "paddock-"+rand.Text()+".scope", strconv.Itoa(guest)
	if h.UID == 0 {
		manager = "--system"
	}
	cmd, err := h.Command(ctx, "busctl", manager, "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail",
		"3", "PIDs", "au", "1", pid, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0")
	if err != nil {
		return "", err
	}
	if said, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("busctl: %w: %s", err, msg.Escape(strings.TrimSpace(string(said))))
	}
	// The call only queues the job.
	for mounts := read("/proc/self/mountinfo"); ctx.Err() == nil; time.Sleep(pollInterval) {
		if scope := ownGroups(read("/proc", pid, "cgroup"), mounts)[unifiedKey].dir; filepath.Base(scope) == unit {
			leaf := filepath.Join(scope, "guest")
			if err := os.Mkdir(leaf, 0o755); err != nil {
				return "", err
			}
			return scope, write(leaf, "cgroup.procs", pid)
		}
	}
	return "", fmt.Errorf("waiting for %s: %w", unit, ctx.Err())
}
