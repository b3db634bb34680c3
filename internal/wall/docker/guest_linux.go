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

// runGuest is process 1 of a container. It prints the report, serves as the guest, and finally prints how often the
// limits were hit. findFiles is the one step that differs between a staging and a volume. If pidsLimited is true,
// runGuest starts all of its threads up front.
func runGuest(findFiles func(*report) error, pidsLimited bool) error {
	if os.Getpid() != 1 {
		return errors.New("the guest runs only as process 1 of a sandbox")
	}
	if err := confine.PrepareSwitchUser(); err != nil {
		return err
	}
	// Restore two kernel defaults that engines change. Otherwise ::1 would be missing, and lo would answer a ping to
	// any address.
	for setting, value := range map[string]string{"ipv6/conf/lo/disable_ipv6": "0", "ipv4/ping_group_range": "1 0"} {
		_ = os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0) // The kernel may have no IPv6.
	}
	group := cgroup.OpenContainer()
	found, err := inspectContainer()
	if err == nil {
		err = findFiles(&found)
	}
	if err != nil {
		return err
	}
	found.Limits = group.Limits()
	if pidsLimited {
		reserveThreads()
	}
	if err := json.NewEncoder(os.Stdout).Encode(found); err != nil {
		return err
	}
	if err := guest.ServeStdio(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stderr).Encode(group.Hits())
}

// inspectContainer fills in the parts of the report that do not concern files or limits.
func inspectContainer() (report, error) {
	found := report{Boot: bootID()}
	ids, err := os.ReadFile("/proc/self/uid_map")
	found.Rootless = err == nil && strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295"
	devices, err := net.Interfaces()
	for _, device := range devices {
		if device.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			found.Devices = append(found.Devices, device.Name)
		}
	}
	return found, err
}

// reserveThreads makes the Go runtime start guestThreads threads in total, which it then keeps. The runtime crashes if
// the kernel refuses it a thread later.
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
