package kubernetes

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Traits reports that a pod runs on another machine, which pulls the image itself.
func (Wall) Traits(context.Context, host.Host, store.Sandbox) wall.Traits {
	return wall.Traits{PullsImage: true, Remote: true}
}
