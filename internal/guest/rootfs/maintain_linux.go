package rootfs

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A file that the host removes is often made anew just after, and that raises no event.
// So a repair that finds one missing is tried again, each time after four times as long.
const (
	firstRetry = time.Millisecond
	lastRetry  = 2 * time.Second
)

// A substitute is a file that stands in for one of the host's, such as /etc/resolv.conf.
type substitute struct {
	source node // in the scratch directory
	target string
}

// keep notes a substitute. The host's tree is out of reach later, so it gets a second mount.
func (t *Tree) keep(source node, target string) error {
	name := "kept-" + strconv.Itoa(len(t.substitutes))
	spot, err := t.write(name, nil, 0)
	if err != nil {
		return err
	}
	defer spot.close()
	kept, err := source.clone(readOnly)
	if err != nil {
		return err
	}
	t.substitutes = append(t.substitutes, substitute{kept, target})
	return kept.attach(spot)
}

// Maintain puts mounts back, in the background, whenever the kernel drops one. It does that when the host
// replaces a file by rename: the gate carrying in a protected file, or a VPN client rewriting /etc/resolv.conf.
func (t *Tree) Maintain() error { return onMountChange(t.repairAll) }

// onMountChange calls mend after each change to the mounts, and again while it reports that one is missing.
func onMountChange(mend func() (whole bool)) error {
	events, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("watching the mounts: %w", err)
	}
	go func() {
		for retry := time.Duration(0); ; {
			timeout := -1
			if retry > 0 && retry <= lastRetry {
				timeout = int(retry.Milliseconds())
			}
			changed, err := unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, timeout)
			switch {
			case errors.Is(err, unix.EINTR):
			case mend():
				retry = 0
			case changed > 0:
				retry = firstRetry
			default:
				retry *= 4
			}
		}
	}()
	return nil
}

func (t *Tree) repairAll() (whole bool) {
	whole = true
	for _, g := range t.guarded {
		whole = t.repair(g) && whole
	}
	for _, s := range t.substitutes {
		whole = t.root.holds(s.target, func(found node) bool {
			return found.isMount() || s.source.bind(found, readOnly) == nil
		}) && whole
	}
	return whole
}
