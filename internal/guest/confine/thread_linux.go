package confine

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// A Thread is an operating system thread from which commands are forked. It has no privileges, unless it was started
// for commands that are fully root.
type Thread struct {
	jobs       chan func()
	nested     bool
	privileges protocol.Privileges
	// err says why the thread must not run commands. Only the thread itself accesses it.
	err error
}

// Start creates the thread, which drops its capabilities and installs the seccomp filter in the background. The thread
// runs nothing until Restrict has succeeded. If nested is true, commands may create sandboxes of their own.
func Start(nested bool, privileges protocol.Privileges) *Thread {
	t := &Thread{jobs: make(chan func()), nested: nested, privileges: privileges}
	go func() {
		runtime.LockOSThread() // The thread is never unlocked, so no other goroutine runs on it.
		t.err = t.confine()
		if t.err == nil {
			t.err = errNotRestricted
		}
		for job := range t.jobs {
			job()
		}
	}()
	return t
}

// confine applies the restrictions that do not depend on the file tree. It must run on the thread.
func (t *Thread) confine() error {
	if t.privileges == protocol.FullRoot {
		return nil
	}
	if err := DropPrivileges(); err != nil {
		return err
	}
	return filterSyscalls(denyRules(filterOptions{allowNesting: t.nested, fakeRoot: t.privileges == protocol.FakeRoot}))
}

// errNotRestricted is a Thread's error between Start and Restrict.
var errNotRestricted = errors.New("the sandbox is not set up")

// Restrict applies Landlock rules for the finished file tree to the thread. It also reports any failure of the steps
// that Start began.
func (t *Thread) Restrict(mounts []layout.Mount) error {
	return t.run(func() error {
		switch {
		case !errors.Is(t.err, errNotRestricted):
			// An earlier step has failed, or the thread is already restricted.
		case t.privileges == protocol.FullRoot:
			t.err = nil
		default:
			t.err = restrictFiles(mounts, t.nested)
		}
		return t.err
	})
}

// Do calls f on the thread. It fails without calling f unless Restrict has succeeded.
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

// DropPrivileges permanently removes every capability from the calling thread.
func DropPrivileges() error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting no_new_privs: %w", err)
	}
	if keepsCapabilities() {
		if err := unix.Prctl(unix.PR_SET_SECUREBITS, 0, 0, 0, 0); err != nil {
			return fmt.Errorf("clearing the secure bits: %w", err)
		}
	}
	if err := dropBoundingSet(); err != nil {
		return err
	}
	// Emptying the permitted and inheritable sets empties the ambient one too.
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}

// dropBoundingSet empties the capability bounding set, so that not even UID 0 regains a capability through exec.
func dropBoundingSet() error {
	for capability := uintptr(0); ; capability++ {
		// Dropping needs CAP_SETPCAP, which a guest whose set is already empty may lack. So only capabilities that are
		// present are dropped.
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if held == 1 {
			err = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		}
		if errors.Is(err, unix.EINVAL) && capability > 0 {
			return nil // The kernel has no more capabilities.
		}
		if err != nil {
			return fmt.Errorf("dropping capability %d: %w", capability, err)
		}
	}
}
