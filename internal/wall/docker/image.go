package docker

import (
	"context"
	"errors"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// An engineImage is the engine's copy of one in paddock's cache.
type engineImage struct {
	dockerapi.Image
	// loadedAs is its name once paddock has given it to the engine.
	loadedAs string
}

// firstImage returns the image of the first of the names that the engine has.
func firstImage(ctx context.Context, client *dockerapi.Client, names ...string) (found dockerapi.Image, err error) {
	err = dockerapi.ErrNotFound
	for i := 0; i < len(names) && errors.Is(err, dockerapi.ErrNotFound); i++ {
		found, err = client.Image(ctx, names[i])
	}
	return found, err
}

// findImage returns the engine's copy of the sandbox's image. paddock's cache says which that is, as behind
// any wall, so nothing that becomes of the engine's tags and images changes a sandbox.
func findImage(ctx context.Context, client *dockerapi.Client, site wall.Site) (engineImage, error) {
	cache := image.Cache{Host: site.Host, Store: site.Store, Notify: site.Notify}
	cached, err := cache.ForSandbox(ctx, site.Box, cache.PreferEngine(ctx, site.Box, site.Spec.Image))
	if err != nil {
		return engineImage{}, err
	}
	defer cached.Close()
	found, err := firstImage(ctx, client, cached.ID, cached.EngineName())
	if errors.Is(err, dockerapi.ErrNotFound) {
		site.Notify(msg.Escape(fmt.Sprintf("giving %s the image %s", client.Name(), cached.Name)))
		archive := cached.Archive()
		defer archive.Close()
		if err = client.Load(ctx, archive); err == nil {
			found, err = client.Image(ctx, cached.EngineName())
		}
	}
	if err != nil {
		return engineImage{}, msg.WithHint(fmt.Errorf("the image %s: %w", msg.Escape(cached.Name), err), "check that "+client.Name()+"'s disk has room")
	}
	return engineImage{found, cached.EngineName()}, nil
}
