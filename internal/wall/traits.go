package wall

import (
	"context"
	"errors"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ErrTraitsChanged is from a Start that has learnt that the wall's Traits were wrong. A start that asks for them again can work.
var ErrTraitsChanged = errors.New("the wall needs another plan")

// Traits are what must be known of a wall before it starts. The zero value is a wall that shares the host's kernel and files.
type Traits struct {
	// PullsImage says that the wall gets the image by itself, so paddock's cache is not needed.
	PullsImage bool
	// EngineImages says that a name means the container engine's image if there is one, and only otherwise a registry's.
	EngineImages bool
	// OwnKernel says that the guest does not run on the host's kernel.
	OwnKernel bool
	// Remote says that the enclosure is a [Remote]. The wall then brings the guest's program, and is lent none of the host's.
	Remote bool
	// VolumePlace, if set, names the machine on which a Remote's copies last from one start to the next. The wall is then a [VolumeKeeper].
	VolumePlace string
}

// CanLend reports whether the guest may be able to lay an overlay over the host's directories.
func (t Traits) CanLend() bool { return !t.OwnKernel && !t.Remote }

// A Describer is a Wall whose Traits are not the zero value.
type Describer interface {
	// Traits changes nothing, and leaves it to Start to report what is wrong.
	Traits(ctx context.Context, h host.Host, box store.Sandbox) Traits
}
