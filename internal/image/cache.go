package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Cache holds the user's images. Any number of processes can use it at once.
type Cache struct {
	Host  host.Host
	Store store.Store
	// Notify, if set, shows the user one escaped line.
	Notify func(string)
}

func (c Cache) say(format string, args ...any) {
	if c.Notify != nil {
		c.Notify(msg.Escape(fmt.Sprintf(format, args...)))
	}
}

// Open returns the image that a reference names, or for "" the default one. It fetches one that is not cached, and a
// tarball, a layout or an engine's image that has changed. A registry is not asked about a name that is cached.
func (c Cache) Open(ctx context.Context, ref string) (*Image, error) {
	return c.openRef(ctx, ref, false)
}

// Pull is Open that reads the source even so.
func (c Cache) Pull(ctx context.Context, ref string) (*Image, error) {
	return c.openRef(ctx, ref, true)
}

func (c Cache) openRef(ctx context.Context, ref string, afresh bool) (*Image, error) {
	n, err := parse(ref)
	if err != nil {
		return nil, err
	}
	img, err := c.open(ctx, n, afresh)
	return img, failure(n.full, err)
}

func failure(name string, err error) error {
	if err == nil {
		return nil
	}
	return msg.WithHint(fmt.Errorf("the image %s: %w", name, err),
		cmp.Or(msg.Hint(err), "check that the image is whole, and that the disk has room; paddock image gc makes some"))
}

func (c Cache) open(ctx context.Context, n name, afresh bool) (*Image, error) {
	switch n.kind {
	case byID:
		img, err := c.hold(store.Pin{Name: store.Path(n.full), ID: n.full})
		if errors.Is(err, fs.ErrNotExist) {
			err = msg.WithHint(errors.New("it is not in the cache"), "paddock image list shows what is")
		}
		return img, err
	case byDefault:
		img, err := c.cached(n, "")
		if errors.Is(err, fs.ErrNotExist) {
			err = msg.WithHint(errors.New("it has not been built"), "run paddock image build, or name another image with --image")
		}
		return img, err
	}
	from, err := c.origin(ctx, n)
	if err != nil {
		return nil, err
	}
	defer from.close()
	if !afresh {
		if img, err := c.cached(n, from.stamp); !errors.Is(err, fs.ErrNotExist) {
			return img, err
		}
	}
	return c.fetch(ctx, n, from, afresh)
}

// ForSandbox is Open, but the sandbox keeps the image that a name first led to, until it is destroyed.
func (c Cache) ForSandbox(ctx context.Context, box store.Sandbox, ref string) (*Image, error) {
	n, err := parse(ref)
	if err != nil {
		return nil, err
	}
	pin, ok := box.Record.Pinned(n.full)
	if !ok {
		now, _ := c.Store.Find(box.ID) // Pin reports what is wrong with it
		pin, ok = now.Record.Pinned(n.full)
	}
	if !ok {
		img, err := c.Open(ctx, ref)
		if err != nil {
			return nil, err
		}
		if pin, err = box.Pin(img.pin()); err == nil && pin.ID == img.ID {
			return img, nil
		} else if img.Close(); err != nil {
			return nil, err
		}
	}
	if img, err := c.hold(pin); !errors.Is(err, fs.ErrNotExist) {
		return img, err
	}
	return c.regain(ctx, box, n, pin)
}

func (img *Image) pin() store.Pin {
	return store.Pin{Name: store.Path(img.Name), ID: img.ID, Digest: img.Digest}
}

// regain fetches a pinned image after the cache was emptied by hand.
func (c Cache) regain(ctx context.Context, box store.Sandbox, n name, pin store.Pin) (*Image, error) {
	ref := n.full
	if n.kind == byRegistry {
		ref = n.remote.Registry + "/" + n.remote.Repository + "@" + pin.Digest
	}
	img, err := c.Open(ctx, ref)
	if err == nil && img.ID != pin.ID {
		img.Close()
		err = fmt.Errorf("%s is another image by now", n.full)
	}
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("the image of the sandbox %s has left the cache, and cannot be had again: %w", box.ID, err),
			"bring it back, or start anew with paddock destroy, or with -s NAME")
	}
	img.Name = n.full
	return img, nil
}
