package settings

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/image"
)

// Images returns the user's cache of images.
func (m Manager) Images() image.Cache {
	return image.Cache{Host: m.guardedHost(), Store: m.Store, Notify: m.Notify}
}

// PullImage fetches an image afresh, and returns its ID.
func (m Manager) PullImage(ctx context.Context, ref string) (string, error) {
	if rest, ok := strings.CutPrefix(ref, "~/"); ok {
		ref = filepath.Join(m.Host.Home, rest)
	} else if image.IsPath(ref) && !filepath.IsAbs(ref) {
		ref = filepath.Join(m.Request.Dir, ref)
	}
	return m.gotImage(m.Images().Pull(ctx, ref))
}

// BuildImage makes the default image, and returns its ID.
func (m Manager) BuildImage(ctx context.Context, recipe image.Recipe) (string, error) {
	return m.gotImage(m.Images().Build(ctx, recipe))
}

// gotImage names the sandboxes to which a new image makes no difference.
func (m Manager) gotImage(img *image.Image, err error) (string, error) {
	if err != nil {
		return "", err
	}
	boxes, _ := m.Store.Sandboxes() // one that is damaged has no bearing on this
	for _, box := range boxes {
		if pin, ok := box.Record.Pinned(img.Name); ok && pin.ID != img.ID {
			m.say("the sandbox %s keeps its earlier %s until it is destroyed", box.ID, img.Name)
		}
	}
	return img.ID, img.Close()
}

// CollectImages removes the images that nothing uses.
func (m Manager) CollectImages(ctx context.Context, all bool) error {
	removed, err := m.Images().Collect(ctx, all)
	for _, e := range removed {
		m.say("removed %s (%s)", strings.Join(append([]string{e.ShortID()}, e.Names...), " "), e.Size)
	}
	if err == nil && len(removed) == 0 {
		m.say("there is no image to remove")
	}
	return err
}
