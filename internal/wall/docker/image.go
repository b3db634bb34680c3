package docker

import (
	"context"
	"errors"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/engine"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// findImage returns the engine's copy of the sandbox's image. paddock's cache says which that is, as behind
// any wall, so nothing that becomes of the engine's tags and images changes a sandbox.
func findImage(ctx context.Context, client *engine.Client, site wall.Site) (engine.Image, error) {
	cache := image.Cache{Host: site.Host, Store: site.Store, Notify: site.Notify}
	cached, err := cache.ForSandbox(ctx, site.Box, cache.PreferEngine(ctx, site.Box, site.Spec.Image))
	if err != nil {
		return engine.Image{}, err
	}
	defer cached.Close()
	found, err := client.Image(ctx, cached.ID)
	if errors.Is(err, engine.ErrNotFound) {
		found, err = client.Image(ctx, cached.EngineName())
	}
	if errors.Is(err, engine.ErrNotFound) {
		site.Notify(text.Escape(fmt.Sprintf("giving %s the image %s", client.Name(), cached.Name)))
		archive := cached.Archive()
		defer archive.Close()
		if err = client.Load(ctx, archive); err == nil {
			found, err = client.Image(ctx, cached.EngineName())
		}
	}
	if err != nil {
		return found, hint.With(fmt.Errorf("the image %s: %w", text.Escape(cached.Name), err), "check that "+client.Name()+"'s disk has room")
	}
	return found, nil
}
