package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/image"
)

// FetchImage downloads the image that a start will need. The user's own process calls it before a supervisor starts the
// sandbox, because only that process can show progress, react to Ctrl-C and let a credential helper prompt.
func (o Options) FetchImage(ctx context.Context) error {
	if o.Spec.Image == "" {
		return nil
	}
	o.Host = o.guardedHost()
	traits := TraitsOf(ctx, o.Host, o.Box, candidateWalls(o.Spec)[0])
	if traits.PullsImage {
		return nil
	}
	cache := image.Cache{Host: o.Host, Store: o.Store, Notify: o.Notify}
	ref := o.Spec.Image
	if traits.EngineImages {
		ref = cache.PreferEngine(ctx, o.Box, ref)
	}
	img, err := cache.ForSandbox(ctx, o.Box, ref)
	if err != nil {
		return err
	}
	return img.Close()
}
