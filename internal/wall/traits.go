package wall

import (
	"context"
	"errors"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ErrTraitsChanged is returned by a Start that has found the wall's Traits to be wrong. The caller can ask for the
// Traits again, and retry.
var ErrTraitsChanged = errors.New("the wall needs another plan")

// Traits are the properties of a wall that the caller must know before it starts the wall. The zero value describes a
// wall that shares the host's kernel and files.
type Traits struct {
	// PullsImage is true if the wall pulls the image itself, so that paddock's image cache is not needed.
	PullsImage bool
	// EngineImages is true if an image name is looked up in the container engine first, and only then in a registry.
	EngineImages bool
	// OwnKernel is true if the guest does not run on the host's kernel.
	OwnKernel bool
	// Remote is true if the enclosure is a [Remote]. The wall then delivers the guest's binary itself, and none of the
	// host's programs are mounted in it.
	Remote bool
	// VolumePlace, if it is set, names the machine that keeps a Remote's copies in a [Volume] from one start to the
	// next. The wall must then be able to remove volumes.
	VolumePlace string
}

// CanLend reports whether the guest may be able to mount an overlay on top of the host's directories.
func (t Traits) CanLend() bool { return !t.OwnKernel && !t.Remote }

// A TraitsReporter is a Wall whose Traits are not the zero value.
type TraitsReporter interface {
	// Traits has no side effects and cannot fail. If something is wrong, Start reports it.
	Traits(ctx context.Context, h host.Host, box store.Sandbox) Traits
}
