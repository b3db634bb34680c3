package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/image"
)

// FetchImage gets the image that a start will need. It is for the user's own process, before a supervisor starts
// the sandbox: there progress shows, Ctrl-C works, and a credential helper can ask.
func (o Options) FetchImage(ctx context.Context) error {
	if o.Spec.Image == "" {
		return nil
	}
	o.Host.Untrusted = append(o.Spec.Writable(), o.Store.State)
	traits := TraitsOf(ctx, o.Host, o.Box, candidates(o.Spec)[0])
	if traits.PullsImage {
		return nil
	}
	cache, ref := image.Cache{Host: o.Host, Store: o.Store, Notify: o.Notify}, o.Spec.Image
	if traits.EngineImages {
		ref = cache.PreferEngine(ctx, o.Box, ref)
	}
	img, err := cache.ForSandbox(ctx, o.Box, ref)
	if err != nil {
		return err
	}
	return img.Close()
}
