package wall

import (
	"context"
	"errors"
	"io"

	"github.com/paddock-sandbox/paddock/internal/host"
)

// ErrGone reports an enclosure that has ended, with all that it held.
var ErrGone = errors.New("is gone")

// A Remote is an Enclosure on another machine. Its guest gets copies in place of the host's files.
type Remote interface {
	// Copies names an empty directory of the guest's that can hold them. It lasts as long as the enclosure.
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
