package vm

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Traits reports that a machine has its own kernel.
func (Wall) Traits(context.Context, host.Host, store.Sandbox) wall.Traits {
	return wall.Traits{OwnKernel: true}
}
