package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// layersDir is the subdirectory of a sandbox's directory that holds one writable layer for each image that the sandbox
// has run on. A layer is valid only on top of the image that it was created for.
const layersDir = "layers"

const layerBusyNotice = "another run of this sandbox has its writable layer, so here the image is read-only\n" +
	"  to share the layer, use paddock up and paddock exec"

// An imageRoot is a root file system that consists of an image and the sandbox's writable layer on top of it.
type imageRoot struct {
	image *image.Image
	root  layout.Root
	// layer is the layer's directory, which the one run that writes to it keeps locked. The kernel would let two
	// overlays share the directory, and they would corrupt it.
	layer *os.File
}

// openImageRoot opens the sandbox's image and locks its layer. If another run holds the lock, the root is read-only.
func openImageRoot(ctx context.Context, opts wall.StartOptions) (*imageRoot, error) {
	img, err := image.Cache{Host: opts.Host, Store: opts.Store, Notify: opts.Notify}.ForSandbox(ctx, opts.Box, opts.Spec.Image)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(opts.Box.Dir, layersDir, strings.TrimPrefix(img.ID, "sha256:"))
	opened := &imageRoot{image: img, root: layout.Root{Dir: img.Root, Layer: dir, Env: img.Config.Env}}
	if err = os.MkdirAll(dir, 0o700); err == nil {
		opened.layer, err = os.Open(dir)
	}
	if err == nil {
		err = safefs.LockFile(opened.layer, safefs.Exclusive|safefs.NoWait)
	}
	if errors.Is(err, safefs.ErrLocked) {
		opened.root.ReadOnly = true
		opts.Notify(layerBusyNotice)
	} else if err != nil {
		opened.close()
		return nil, msg.WithHint(fmt.Errorf("opening the sandbox's writable layer: %w", err), "check that "+opts.Box.Dir+" is yours, and that its disk has room")
	}
	return opened, nil
}

func (r *imageRoot) close() {
	r.layer.Close()
	r.image.Close()
}

// Adapt makes the image the guest's root file system, if the sandbox has an image.
func (e *enclosure) Adapt(setup protocol.Setup) (protocol.Setup, error) {
	if e.imageRoot != nil {
		setup.Root, setup.Privileges = &e.imageRoot.root, protocol.FakeRoot
	}
	return setup, nil
}
