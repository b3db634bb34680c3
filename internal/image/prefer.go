package image

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// PreferEngine turns a registry reference into a reference to the engine's image, if the engine has an image of that
// name. That is the image which `docker run` would use. A sandbox that has already pinned either image keeps it.
func (c Cache) PreferEngine(ctx context.Context, box store.Sandbox, ref string) string {
	parsed, err := parseReference(ref)
	if err != nil || parsed.kind != byRegistry {
		return ref
	}
	now, _ := c.Store.Find(box.ID) // A sandbox without a record has pinned nothing.
	if _, pinned := now.Record.Pinned(parsed.full); pinned {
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
