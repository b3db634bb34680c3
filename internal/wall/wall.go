// Package wall says what a wall is. A wall has one job: to start the guest somewhere with
// no way out, and to hand back a link to it. It holds no policy.
package wall

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// A Wall starts guests.
type Wall interface {
	Start(ctx context.Context, s *spec.Spec) (Enclosure, error)
}

// An Enclosure holds one guest, which ends when its link is closed.
type Enclosure interface {
	Link() link.Conn
	// Explain adds what the wall knows to an error from the link.
	Explain(err error) error
	// Destroy kills the guest and all that it started.
	Destroy() error
}
