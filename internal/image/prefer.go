package image

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// PreferEngine turns the name of a registry's image into that of the engine's, if the engine has one by that name, as docker run
// would. A sandbox that has started on either keeps it.
func (c Cache) PreferEngine(ctx context.Context, box store.Sandbox, ref string) string {
	n, err := parse(ref)
	if err != nil || n.kind != byRegistry {
		return ref
	}
	now, _ := c.Store.Find(box.ID) // a sandbox with no record has pinned nothing
	if _, pinned := now.Record.Pinned(n.full); pinned {
		return ref
	}
	if _, pinned := now.Record.Pinned(enginePrefix + ref); pinned {
		return enginePrefix + ref
	}
	client, err := dockerapi.Connect(ctx, c.Host)
	if err != nil {
		return ref
	}
	defer client.Close()
	if _, err := client.Image(ctx, ref); err != nil {
		return ref
	}
	return enginePrefix + ref
}
