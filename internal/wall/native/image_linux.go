package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// layersDir, in a sandbox's directory, has a writable layer for each image that it has run on.
// A layer fits only the image that it was made over.
const layersDir = "layers"

const layerTaken = "another run of this sandbox has its writable layer, so here the image is read-only\n" +
	"  to share the layer, use paddock up and paddock exec"

// A system is an image and a sandbox's layer over it.
type system struct {
	image *image.Image
	root  layout.Root
	// layer is locked by the one instance that writes to it: the kernel lets two overlays share it, and both then corrupt it.
	layer *os.File
}

func openSystem(ctx context.Context, site wall.Site) (*system, error) {
	img, err := image.Cache{Host: site.Host, Store: site.Store, Notify: site.Notify}.ForSandbox(ctx, site.Box, site.Spec.Image)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(site.Box.Dir, layersDir, strings.TrimPrefix(img.ID, "sha256:"))
	s := &system{image: img, root: layout.Root{Dir: img.Root, Layer: dir, Env: img.Config.Env}}
	if err = os.MkdirAll(dir, 0o700); err == nil {
		s.layer, err = os.Open(dir)
	}
	if err == nil {
		err = unix.Flock(int(s.layer.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	if s.root.ReadOnly = errors.Is(err, unix.EWOULDBLOCK); s.root.ReadOnly {
		site.Notify(layerTaken)
	} else if err != nil {
		s.close()
		return nil, msg.WithHint(fmt.Errorf("opening the sandbox's writable layer: %w", err), "check that "+site.Box.Dir+" is yours, and that its disk has room")
	}
	return s, nil
}

func (s *system) close() {
	s.layer.Close()
	s.image.Close()
}

// Adapt builds the tree on the image, if there is one.
func (e *enclosure) Adapt(setup protocol.Setup) (protocol.Setup, error) {
	if e.system != nil {
		setup.Root, setup.Powers = &e.system.root, protocol.Pretended
	}
	return setup, nil
}
