package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// FetchImage gets the image that a start will need. It is for the user's own process, before a supervisor starts
// the sandbox: there progress shows, Ctrl-C works, and a credential helper can ask.
func (o Options) FetchImage(ctx context.Context) error {
	if o.Spec.Image == "" || o.Spec.Wall == spec.Kubernetes { // a cluster pulls for itself
		return nil
	}
	o.Host.Untrusted = append(o.Spec.Writable(), o.Store.State)
	img, err := image.Cache{Host: o.Host, Store: o.Store, Notify: o.Notify}.ForSandbox(ctx, o.Box, o.Spec.Image)
	if err != nil {
		return err
	}
	return img.Close()
}
