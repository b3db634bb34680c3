package vm

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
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

	// trialPatience is what hardware that has never been seen to work gets for a boot, which takes it about a second.
	trialPatience = 15 * time.Second
	bootPatience  = 2 * time.Minute
	// distrust is how long hardware that has failed is left untried.
	distrust = 7 * 24 * time.Hour
)

// An attempt is one way to boot.
type attempt struct {
	accelerator Accelerator
	patience    time.Duration
	// warning is shown, and the accelerator remembered if that is asked for, once it has worked.
	warning  string
	remember bool
}

// attempts lists what to try, in order. A device that opens may still not boot a kernel, so the boot is the test.
// known is what worked last, and unusable why hardware cannot even be tried.
func attempts(asked string, hardware, known Accelerator, unusable error) ([]attempt, error) {
	slow := func(why, mend string) string {
		return msg.Escape(fmt.Sprintf("warning: the machine is emulated, which is slow: %s", why)) +
			"\n  " + msg.Escape(mend+"; or accept it with "+acceleratorVariable+"="+string(Emulation))
	}
	failed := slow(string(hardware)+" did not boot it", "try that again with "+acceleratorVariable+"="+string(hardware))
	switch {
	case !slices.Contains([]Accelerator{"", Emulation, hardware}, Accelerator(asked)):
		return nil, msg.WithHint(fmt.Errorf("%s is %q, which is no accelerator here", acceleratorVariable, msg.Clip(asked)),
			fmt.Sprintf("set it to %s or %s, or leave it out", hardware, Emulation))
	case asked == string(Emulation):
		return []attempt{{accelerator: Emulation, patience: bootPatience}}, nil
	case asked != "" && unusable != nil:
		return nil, fmt.Errorf("%s asks for %s: %w", acceleratorVariable, hardware, unusable)
	case unusable != nil:
		return []attempt{{accelerator: Emulation, patience: bootPatience, warning: slow(unusable.Error(), msg.Hint(unusable))}}, nil
	case asked != "" || known == hardware:
		return []attempt{{accelerator: hardware, patience: bootPatience, remember: known != hardware}}, nil
	case known == Emulation:
		return []attempt{{accelerator: Emulation, patience: bootPatience, warning: failed}}, nil
	}
	return []attempt{
		{accelerator: hardware, patience: trialPatience, remember: true},
		{accelerator: Emulation, patience: bootPatience, warning: failed, remember: true},
	}, nil
}

// A verdict is the file that says which accelerator boots a kernel, with this hypervisor on this host's kernel.
type verdict string

func verdictOn(cache, hypervisor, release string) verdict {
	var system unix.Utsname
	_ = unix.Uname(&system) // at worst the verdict outlasts an upgrade
	return verdict(filepath.Join(cache, "vm", "accelerator-"+digest(hypervisor, release, unix.ByteSliceToString(system.Release[:]))))
}

func (v verdict) read() Accelerator {
	info, statErr := os.Stat(string(v))
	known, err := safefs.ReadFile(os.OpenFile, string(v), 64)
	if errors.Join(statErr, err) != nil || Accelerator(known) == Emulation && time.Since(info.ModTime()) > distrust {
		return ""
	}
	return Accelerator(known)
}

// write can fail: the next start then tries again.
func (v verdict) write(a Accelerator) { _ = safefs.WriteCache(string(v), string(a)) }

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:12])
}
