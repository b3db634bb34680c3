// Package wall says what a wall is. A wall has one job: to start the guest somewhere with
// no way out, and to hand back a link to it. It holds no policy.
package wall

import (
	"context"
	"errors"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ErrUnavailable marks a wall that this machine cannot build, whatever the Spec.
var ErrUnavailable = errors.New("the wall cannot be built here")

// A Wall starts guests.
type Wall interface {
	Start(ctx context.Context, site Site) (Enclosure, error)
}

// A Checker is a Wall that is slow to start, and can tell within a second or so whether the machine has what it needs.
type Checker interface {
	// Check changes nothing. It returns a few words on what it found, or ErrUnavailable with the cause and a hint.
	Check(ctx context.Context, h host.Host) (found string, err error)
}

// Reason returns what an error says beyond ErrUnavailable.
func Reason(err error) string { return strings.TrimPrefix(err.Error(), ErrUnavailable.Error()+": ") }

// A Site is what a wall is built for.
type Site struct {
	Spec  *spec.Spec
	Host  host.Host
	Store store.Store
	Box   store.Sandbox
	// Lasting is set for a sandbox that a supervisor keeps, and not for one run.
	Lasting bool
	// Volume is set if the wall's Traits have a VolumePlace. If it has no name or does not exist,
	// the wall makes one under the name that NewVolume gives.
	Volume    Volume
	NewVolume func() (name string, err error)
	// Notify shows the user escaped lines.
	Notify func(string)
	// Setup waits for what the guest is to be told, which is worked out while the wall starts.
	Setup func() (protocol.Setup, error)
}

// An Enclosure holds one guest, which ends when its link is closed.
type Enclosure interface {
	Link() protocol.Conn
	// Explain adds what the wall knows to an error from the link.
	Explain(err error) error
	// Destroy kills the guest and all that it started. With wait, it returns only when they are gone.
	Destroy(wait bool) error
}

// A Limiter is an Enclosure that is itself under the Spec's limits: its start fails if they do not hold.
type Limiter interface {
	// Hits counts what they did. It is called after Destroy.
	Hits() cgroup.Hits
}

// An Adapter is an Enclosure whose guest finds the host's files somewhere else than at their own paths.
type Adapter interface {
	// Adapt returns the same Setup in the guest's terms.
	Adapt(protocol.Setup) (protocol.Setup, error)
}
