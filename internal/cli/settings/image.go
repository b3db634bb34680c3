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

// PullImage fetches an image even if it is cached, and returns its ID.
func (m Manager) PullImage(ctx context.Context, ref string) (string, error) {
	if rest, ok := strings.CutPrefix(ref, "~/"); ok {
		ref = filepath.Join(m.Host.Home, rest)
	} else if image.IsPath(ref) && !filepath.IsAbs(ref) {
		ref = filepath.Join(m.Request.Dir, ref)
	}
	return m.finishImage(m.Images().Pull(ctx, ref))
}

// BuildImage builds the default image, and returns its ID.
func (m Manager) BuildImage(ctx context.Context, recipe image.BuildOptions) (string, error) {
	return m.finishImage(m.Images().Build(ctx, recipe))
}

// finishImage closes an image that was just pulled or built, and returns its ID. It tells the user which sandboxes
// stay pinned to an earlier version.
func (m Manager) finishImage(img *image.Image, err error) (string, error) {
	if err != nil {
		return "", err
	}
	boxes, _ := m.Store.Sandboxes() // A damaged sandbox only misses this notice.
	for _, box := range boxes {
		if pin, ok := box.Record.Pinned(img.Name); ok && pin.ID != img.ID {
			m.notifyf("the sandbox %s keeps its earlier %s until it is destroyed", box.ID, img.Name)
		}
	}
	return img.ID, img.Close()
}

// CollectImages removes the images that no sandbox uses. It keeps the default image unless all is set.
func (m Manager) CollectImages(ctx context.Context, all bool) error {
	removed, err := m.Images().Collect(ctx, all)
	for _, e := range removed {
		m.notifyf("removed %s (%s)", strings.Join(append([]string{e.ShortID()}, e.Names...), " "), e.Size)
	}
	if err == nil && len(removed) == 0 {
		m.notifyf("there is no image to remove")
	}
	return err
}
