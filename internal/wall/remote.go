package wall

import (
	"context"
	"errors"
	"io"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ErrGone reports an enclosure that has ended, with all that it held.
var ErrGone = errors.New("is gone")

// A Remote is an Enclosure on another machine. Its guest gets copies in place of the host's files.
type Remote interface {
	// Copies names a directory of the guest's that can hold them. It starts empty and ends with the enclosure, unless it is in a Volume.
	Copies() string
	// Handle is what a Keeper needs to find the enclosure from another process. It holds no secret.
	Handle() string
	// Abandon lets go of the enclosure in place of Destroy, and leaves it to end by itself.
	Abandon() error
}

// A Keeper is a Wall whose enclosures are Remote, and so can outlast their supervisor.
type Keeper interface {
	// Reopen returns a stream to a replica.Server of the enclosure's Copies. It can fail with ErrGone.
	Reopen(ctx context.Context, h host.Host, handle string) (io.ReadWriteCloser, error)
	// Discard ends the enclosure. One that is gone is no error.
	Discard(ctx context.Context, h host.Host, handle string) error
}

// A Volume holds a Remote's Copies on its machine, and outlasts the enclosure.
type Volume struct {
	// Place is the VolumePlace of the wall's Traits.
	Place, Name string
}

// A VolumeKeeper is a Keeper that may use Volumes. Its Discard leaves them.
type VolumeKeeper interface {
	// RemoveVolume ends any enclosure that has the volume, and removes it. One that is gone is no error.
	RemoveVolume(ctx context.Context, h host.Host, v Volume) error
}
