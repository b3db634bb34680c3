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

// An engineImage is the engine's copy of an image in paddock's cache.
type engineImage struct {
	dockerapi.Image
	// loadedAs is the name that the image has in the engine if paddock loaded it there.
	loadedAs string
}

// firstImage returns the image for the first of the names that the engine knows.
func firstImage(ctx context.Context, client *dockerapi.Client, names ...string) (found dockerapi.Image, err error) {
	err = dockerapi.ErrNotFound
	for i := 0; i < len(names) && errors.Is(err, dockerapi.ErrNotFound); i++ {
		found, err = client.Image(ctx, names[i])
	}
	return found, err
}

// findImage returns the engine's copy of the sandbox's image, and loads the image into the engine if necessary. As
// behind any wall, paddock's cache decides which image that is, so changes to the engine's tags and images do not
// affect a sandbox.
func findImage(ctx context.Context, client *dockerapi.Client, opts wall.StartOptions) (engineImage, error) {
	cache := image.Cache{Host: opts.Host, Store: opts.Store, Notify: opts.Notify}
	cached, err := cache.ForSandbox(ctx, opts.Box, cache.PreferEngine(ctx, opts.Box, opts.Spec.Image))
	if err != nil {
		return engineImage{}, err
	}
	defer cached.Close()
	found, err := firstImage(ctx, client, cached.ID, cached.EngineName())
	if errors.Is(err, dockerapi.ErrNotFound) {
		opts.Notify(msg.Escape(fmt.Sprintf("giving %s the image %s", client.Name(), cached.Name)))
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
