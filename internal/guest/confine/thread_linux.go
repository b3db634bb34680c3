package confine

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// Thread is an operating-system thread with no privileges, unless it was started with full powers.
type Thread struct {
	jobs   chan func()
	nested bool
	powers protocol.Powers
	err    error // touched by the thread alone
}

// Start makes the thread, which drops its capabilities and filters its system calls in the background.
// It runs nothing until Restrict has succeeded. With nested, commands may make sandboxes of their own.
func Start(nested bool, powers protocol.Powers) *Thread {
	t := &Thread{jobs: make(chan func()), nested: nested, powers: powers}
	go func() {
		runtime.LockOSThread() // never unlocked, so no other goroutine runs here
		if powers != protocol.Full {
			if t.err = DropPrivileges(); t.err == nil {
				t.err = filterSyscalls(refusals(nested, powers == protocol.Pretended))
			}
		}
		if t.err == nil {
			t.err = errUnrestricted
		}
		for job := range t.jobs {
			job()
		}
	}()
	return t
}

var errUnrestricted = errors.New("the sandbox is not set up")

// Restrict confines the thread to the finished tree.
func (t *Thread) Restrict(mounts []layout.Mount) error {
	return t.run(func() error {
		switch {
		case !errors.Is(t.err, errUnrestricted):
		case t.powers == protocol.Full:
			t.err = nil
		default:
			t.err = restrictFiles(mounts, t.nested)
		}
		return t.err
	})
}

// Do calls f on the thread.
func (t *Thread) Do(f func() error) error {
	return t.run(func() error {
		if t.err != nil {
			return t.err
		}
		return f()
	})
}

func (t *Thread) run(f func() error) error {
	result := make(chan error, 1)
	t.jobs <- func() { result <- f() }
	return <-result
}

// DropPrivileges takes every capability from the calling thread, for good.
func DropPrivileges() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	if keepsCapabilities() {
		if err := unix.Prctl(unix.PR_SET_SECUREBITS, 0, 0, 0, 0); err != nil {
			return fmt.Errorf("clearing the secure bits: %w", err)
		}
	}
	// With an empty bounding set, not even uid 0 regains anything by exec.
	for capability := uintptr(0); ; capability++ {
		// Dropping takes a capability, which a guest whose set is empty already may lack.
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if held == 1 {
			err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		}
		if errors.Is(err, unix.EINVAL) && capability > 0 {
			break // past the kernel's last
		} else if err != nil {
			return fmt.Errorf("dropping capability %d: %w", capability, err)
		}
	}
	// Emptying the permitted and inheritable sets empties the ambient one too.
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}
