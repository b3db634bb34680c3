//go:build !linux

package bwrap

import (
	"context"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Start always fails, because only Linux has bubblewrap.
func (Wall) Start(context.Context, wall.StartOptions) (wall.Enclosure, error) {
	return nil, msg.WithHint(fmt.Errorf("%w: the bwrap wall needs Linux", wall.ErrUnavailable), "use --wall docker")
}
