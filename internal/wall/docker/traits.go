package docker

import (
	"context"
	"runtime"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Traits says that the engine's images come first.
func (Wall) Traits(context.Context, host.Host, store.Sandbox) wall.Traits {
	return wall.Traits{EngineImages: true, OwnKernel: runtime.GOOS != "linux"}
}
