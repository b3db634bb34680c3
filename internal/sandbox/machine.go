package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/network/dns"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	// namesFile, in a snapshot, has the addresses that programs inside may remember.
	namesFile = "names.json"
	maxNames  = 16 << 20
)

// ErrAsleep takes the place of the exit of a command that a snapshot has kept.
var ErrAsleep = errors.New("the sandbox was saved in a snapshot")

// machine returns the enclosure if it has a kernel of its own, or else nil.
func (in *instance) machine() wall.Machine {
	m, _ := in.enclosure.(wall.Machine)
	return m
}

func (in *instance) woken() bool { return in.machine() != nil && in.machine().Woken() }

// Pause stops every process inside, and then a machine as a whole, whatever root there has done about that.
func (l *Live) Pause(ctx context.Context) error {
	m := l.in.machine()
	if m == nil {
		return l.in.client.Pause(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, shutdownPatience)
	defer cancel()
	if err := l.in.client.Pause(ctx); err != nil {
		return err
	}
	return m.Freeze(true)
}

// Resume undoes Pause.
func (l *Live) Resume(ctx context.Context) error {
	if err := l.Freeze(false); err != nil {
		return err
	}
	return l.in.client.Resume(ctx)
}

// Freeze, with false, lets the guest of a paused machine answer while its commands stay stopped. On other walls it always does.
func (l *Live) Freeze(frozen bool) error {
	if m := l.in.machine(); m != nil {
		return m.Freeze(frozen)
	}
	return nil
}

// CanSave returns why the sandbox can have no snapshot, if it cannot.
func (l *Live) CanSave() error {
	if l.in.machine() != nil {
		return nil
	}
	return msg.WithHint(fmt.Errorf("the %s wall cannot take a snapshot", l.Wall()), "use paddock pause, or start the sandbox with --wall vm")
}

// Save takes a snapshot of a sandbox that is not paused, and returns the version of its protocol.
// All that is left to do then is Stop. After an error the sandbox runs on.
func (l *Live) Save(ctx context.Context) (protocol int, err error) {
	in := l.in
	if err := in.save(ctx); err != nil {
		return 0, err
	}
	// Without these, a program must look its names up again.
	if names, err := json.Marshal(in.gateway.Names()); err == nil {
		_ = safefs.WriteCache(filepath.Join(in.Box.Snapshot(), namesFile), names)
	}
	return in.machine().Protocol(), nil
}

func (in *instance) save(ctx context.Context) error {
	err := in.copies.whileInStep(ctx, func() error { return in.machine().Save(ctx) })
	if err != nil {
		return fmt.Errorf("taking a snapshot: %w", err)
	}
	in.asleep.Store(true)
	return nil
}

func (in *instance) savedNames() (names dns.Known) {
	if in.woken() {
		content, _ := safefs.ReadFile(os.OpenFile, filepath.Join(in.Box.Snapshot(), namesFile), maxNames)
		_ = json.Unmarshal(content, &names)
	}
	return names
}

// Woken reports whether the sandbox carries on from a snapshot.
func (l *Live) Woken() bool { return l.in.woken() }

// Rejoin is Launch for a command that the snapshot has kept, by its link.Command's Key.
func (l *Live) Rejoin(ctx context.Context, key int, timeout time.Duration, of *agent.Profile) (*Process, error) {
	process, err := l.in.client.Rejoin(ctx, key)
	if err != nil {
		return nil, err
	}
	return l.in.follow(ctx, &Process{Process: process, of: of, timeout: timeout, logExit: l.in.recordExit()}), nil
}
