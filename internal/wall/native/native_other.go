//go:build !linux

package native

import (
	"context"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Start always fails, because only Linux has namespaces.
func (Wall) Start(context.Context, wall.StartOptions) (wall.Enclosure, error) {
	return nil, msg.WithHint(fmt.Errorf("%w: the native wall needs Linux", wall.ErrUnavailable), "run paddock in a Linux virtual machine")
}
