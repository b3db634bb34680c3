package docker

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"runtime"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/guest/confine"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
)

// inhabit is process 1 of a container: it reports, is the guest, and at last says what the limits did.
// findFiles is the step that differs between a stage and a volume.
func inhabit(findFiles func(*report) error, reserve bool) error {
	if os.Getpid() != 1 {
		return errors.New("the guest runs only as process 1 of a sandbox")
	}
	if err := confine.PrepareToBecome(); err != nil {
		return err
	}
	// Engines change these from the kernel's defaults: ::1 is gone, and a ping to anywhere would be answered by lo.
	for setting, value := range map[string]string{"ipv6/conf/lo/disable_ipv6": "0", "ipv4/ping_group_range": "1 0"} {
		_ = os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0) // the kernel may have no IPv6
	}
	group := cgroup.OpenContainer()
	r, err := survey()
	if err == nil {
		err = findFiles(&r)
	}
	if err != nil {
		return err
	}
	if r.Limits = group.Limits(); reserve {
		reserveThreads()
	}
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		return err
	}
	if err := guest.ServeStdio(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stderr).Encode(group.Hits())
}

func survey() (report, error) {
	r := report{Boot: bootID()}
	ids, err := os.ReadFile("/proc/self/uid_map")
	r.Rootless = err == nil && strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295"
	devices, err := net.Interfaces()
	for _, device := range devices {
		if device.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			r.Devices = append(r.Devices, device.Name)
		}
	}
	return r, err
}

// reserveThreads has Go start guestThreads in all, which it keeps. It would not survive being refused one later.
func reserveThreads() {
	locked, done := make(chan struct{}), make(chan struct{})
	defer close(done)
	for {
		if threads, err := os.ReadDir("/proc/self/task"); err != nil || len(threads) >= guestThreads {
			return
		}
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked <- struct{}{}
			<-done
		}()
		<-locked
	}
}
