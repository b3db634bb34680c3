package vm

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	acceleratorVariable = "PADDOCK_VM_ACCEL"

	// trialTimeout is how long a boot may take on an accelerator that has never been seen to work. If the accelerator
	// works, the boot takes about a second.
	trialTimeout = 15 * time.Second
	bootTimeout  = 2 * time.Minute
	// retryHardwareAfter is how long an accelerator that failed is not tried again.
	retryHardwareAfter = 7 * 24 * time.Hour
)

// A bootAttempt is one way to boot the machine.
type bootAttempt struct {
	accelerator Accelerator
	timeout     time.Duration
	// warning is shown to the user if the attempt succeeds.
	warning string
	// remember is true if a success should be recorded in the acceleratorCache.
	remember bool
}

// bootAttempts returns the attempts to make, in order. An accelerator whose device opens may still fail to boot a
// kernel, so only a boot can test it.
//
// requested is the value of PADDOCK_VM_ACCEL, hardware is this host's accelerator, and known is the accelerator that
// worked last time. unusable is the reason why hardware cannot even be tried, or nil.
func bootAttempts(requested string, hardware, known Accelerator, unusable error) ([]bootAttempt, error) {
	slow := func(why, fix string) string {
		return msg.Escape(fmt.Sprintf("warning: the machine is emulated, which is slow: %s", why)) +
			"\n  " + msg.Escape(fix+"; or accept it with "+acceleratorVariable+"="+string(Emulation))
	}
	failed := slow(string(hardware)+" did not boot it", "try that again with "+acceleratorVariable+"="+string(hardware))
	switch {
	case !slices.Contains([]Accelerator{"", Emulation, hardware}, Accelerator(requested)):
		return nil, msg.WithHint(fmt.Errorf("%s is %q, which is no accelerator here", acceleratorVariable, msg.Clip(requested)),
			fmt.Sprintf("set it to %s or %s, or leave it out", hardware, Emulation))
	case requested == string(Emulation):
		return []bootAttempt{{accelerator: Emulation, timeout: bootTimeout}}, nil
	case requested != "" && unusable != nil:
		return nil, fmt.Errorf("%s asks for %s: %w", acceleratorVariable, hardware, unusable)
	case unusable != nil:
		return []bootAttempt{{accelerator: Emulation, timeout: bootTimeout, warning: slow(unusable.Error(), msg.Hint(unusable))}}, nil
	case requested != "" || known == hardware:
		return []bootAttempt{{accelerator: hardware, timeout: bootTimeout, remember: known != hardware}}, nil
	case known == Emulation:
		return []bootAttempt{{accelerator: Emulation, timeout: bootTimeout, warning: failed}}, nil
	}
	return []bootAttempt{
		{accelerator: hardware, timeout: trialTimeout, remember: true},
		{accelerator: Emulation, timeout: bootTimeout, warning: failed, remember: true},
	}, nil
}

// An acceleratorCache is the path of a file that records which accelerator worked. There is one file for each
// combination of hypervisor, guest kernel and host kernel.
type acceleratorCache string

func acceleratorCacheFor(cache, hypervisor, release string) acceleratorCache {
	var system unix.Utsname
	_ = unix.Uname(&system) // At worst, the record survives an upgrade of the host's kernel.
	return acceleratorCache(filepath.Join(cache, "vm", "accelerator-"+digest(hypervisor, release, unix.ByteSliceToString(system.Release[:]))))
}

// read returns the accelerator that worked last time, or "" if that is unknown or the hardware is due for another try.
func (c acceleratorCache) read() Accelerator {
	info, statErr := os.Stat(string(c))
	known, err := safefs.ReadFile(os.OpenFile, string(c), 64)
	if statErr != nil || err != nil {
		return ""
	}
	if Accelerator(known) == Emulation && time.Since(info.ModTime()) > retryHardwareAfter {
		return ""
	}
	return Accelerator(known)
}

// write records the accelerator. It ignores errors, because the next start simply tests the accelerators again.
func (c acceleratorCache) write(a Accelerator) { _ = safefs.WriteCache(string(c), string(a)) }

// digest returns a short hash of parts. It is used in stored file names and in snapshots, so it must not change.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:12])
}
