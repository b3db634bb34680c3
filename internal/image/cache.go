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
	// Notify, if set, shows one line to the user. The line is already escaped.
	Notify func(string)
}

func (c Cache) notifyf(format string, args ...any) {
	if c.Notify != nil {
		c.Notify(msg.Escape(fmt.Sprintf(format, args...)))
	}
}

// A fetchPolicy says whether a cached image may be used without reading its source.
type fetchPolicy int

const (
	preferCache fetchPolicy = iota
	alwaysFetch
)

// Open returns the image that ref names, or the default image if ref is empty. It fetches an image that is not cached.
// It also fetches a tarball, an OCI layout or an engine's image that has changed, but does not ask a registry about a
// name that is cached.
func (c Cache) Open(ctx context.Context, ref string) (*Image, error) {
	return c.openRef(ctx, ref, preferCache)
}

// Pull is like Open, but reads the source even if the image is cached.
func (c Cache) Pull(ctx context.Context, ref string) (*Image, error) {
	return c.openRef(ctx, ref, alwaysFetch)
}

func (c Cache) openRef(ctx context.Context, ref string, policy fetchPolicy) (*Image, error) {
	parsed, err := parseReference(ref)
	if err != nil {
		return nil, err
	}
	img, err := c.open(ctx, parsed, policy)
	return img, wrapError(parsed.full, err)
}

// wrapError adds the image's name to err, and a general hint if err has none. It returns nil for nil.
func wrapError(name string, err error) error {
	if err == nil {
		return nil
	}
	return msg.WithHint(fmt.Errorf("the image %s: %w", name, err),
		cmp.Or(msg.Hint(err), "check that the image is whole, and that the disk has room; paddock image gc makes some"))
}

func (c Cache) open(ctx context.Context, parsed reference, policy fetchPolicy) (*Image, error) {
	switch parsed.kind {
	case byID:
		img, err := c.openPinned(store.Pin{Name: store.Path(parsed.full), ID: parsed.full})
		if errors.Is(err, fs.ErrNotExist) {
			err = msg.WithHint(errors.New("it is not in the cache"), "paddock image list shows what is")
		}
		return img, err
	case byDefault:
		img, err := c.openCached(parsed, "")
		if errors.Is(err, fs.ErrNotExist) {
			err = msg.WithHint(errors.New("it has not been built"), "run paddock image build, or name another image with --image")
		}
		return img, err
	}
	from, err := c.origin(ctx, parsed)
	if err != nil {
		return nil, err
	}
	defer from.close()
	if policy == preferCache {
		if img, err := c.openCached(parsed, from.stamp); !errors.Is(err, fs.ErrNotExist) {
			return img, err
		}
	}
	return c.fetch(ctx, parsed, from, policy)
}

// ForSandbox is like Open, but pins the image: the sandbox keeps the image that a name first resolved to, until the
// sandbox is destroyed.
func (c Cache) ForSandbox(ctx context.Context, box store.Sandbox, ref string) (*Image, error) {
	parsed, err := parseReference(ref)
	if err != nil {
		return nil, err
	}
	pin, ok := box.Record.Pinned(parsed.full)
	if !ok {
		now, _ := c.Store.Find(box.ID) // If the record is unreadable, Pin reports that below.
		pin, ok = now.Record.Pinned(parsed.full)
	}
	if !ok {
		img, err := c.Open(ctx, ref)
		if err != nil {
			return nil, err
		}
		pin, err = box.Pin(img.pin())
		if err == nil && pin.ID == img.ID {
			return img, nil
		}
		// Pinning has failed, or another process has pinned a different image first.
		img.Close()
		if err != nil {
			return nil, err
		}
	}
	if img, err := c.openPinned(pin); !errors.Is(err, fs.ErrNotExist) {
		return img, err
	}
	return c.refetchPinned(ctx, box, parsed, pin)
}

func (img *Image) pin() store.Pin {
	return store.Pin{Name: store.Path(img.Name), ID: img.ID, Digest: img.Digest}
}

// refetchPinned fetches a pinned image again after someone has removed it from the cache by hand.
func (c Cache) refetchPinned(ctx context.Context, box store.Sandbox, parsed reference, pin store.Pin) (*Image, error) {
	ref := parsed.full
	if parsed.kind == byRegistry {
		ref = parsed.remote.Registry + "/" + parsed.remote.Repository + "@" + pin.Digest
	}
	img, err := c.Open(ctx, ref)
	if err == nil && img.ID != pin.ID {
		img.Close()
		err = fmt.Errorf("%s is another image by now", parsed.full)
	}
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("the image of the sandbox %s has left the cache, and cannot be had again: %w", box.ID, err),
			"bring it back, or start anew with paddock destroy, or with -s NAME")
	}
	img.Name = parsed.full
	return img, nil
}
