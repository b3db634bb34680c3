package wall

import (
	"context"
	"errors"
	"io"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// ErrGone means that an enclosure no longer exists, and that its files are lost.
var ErrGone = errors.New("is gone")

// A Remote is an Enclosure on another machine. Its guest works on copies of the host's files.
type Remote interface {
	// Copies returns the directory in the guest that holds the copies. Unless the directory is in a Volume, it starts
	// empty and is removed with the enclosure.
	Copies() string
	// Handle returns a string by which another process can find the enclosure again. The string is stored on disk, and
	// holds no secret.
	Handle() string
	// Abandon is an alternative to Destroy: it disconnects, and leaves the enclosure to end by itself.
	Abandon() error
}

// A Recoverer is a Wall whose enclosures are Remote, and can therefore outlive their supervisor. Its methods take the
// result of [Remote.Handle].
type Recoverer interface {
	// Reopen returns a stream to a replica.Server that serves the enclosure's copies. It returns ErrGone if they no
	// longer exist.
	Reopen(ctx context.Context, h host.Host, handle string) (io.ReadWriteCloser, error)
	// Discard removes the enclosure. It succeeds if the enclosure is already gone.
	Discard(ctx context.Context, h host.Host, handle string) error
}

// A Volume stores a Remote's copies on the remote machine, and outlives the enclosure.
type Volume struct {
	// Place names the machine that has the volume, as the wall's Traits do.
	Place string
	Name  string
}

// A VolumeRemover is a Wall that may use Volumes. Discarding an enclosure does not remove its volume.
type VolumeRemover interface {
	// RemoveVolume removes any enclosure that uses the volume, and then the volume. It succeeds if the volume is
	// already gone.
	RemoveVolume(ctx context.Context, h host.Host, v Volume) error
}
